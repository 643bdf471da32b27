import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.usefixtures("traced_results")
def test_the_examples_of_the_readme_run(cli, tmp_path):
    (examples,) = [block for block in blocks(PAGES[0], "sh") if "\nk2scale " in block]
    script = examples.replace("source .venv/bin/activate", "").replace("/tmp/", f"{tmp_path}/")
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for answer in ("overflow at 2,048", "grows as", "0.3.3.dev20210425", "622,876,411", "fits"):
        assert answer in done.stdout
    assert (tmp_path / "report" / "index.html").exists()
    # Probes found that 1,432 copies of the README's graph fail, and 29,825 of this one.
    assert re.search(r"size \(batch\) +64 +1,431 +overflow", done.stdout)
    axes = "--size", 29_825, "--set", "arcs=47999", "--set", "states=12002"
    again = cli("headroom", "index-fsa", *axes, "--memory", "4TiB", "--json", cwd=tmp_path)
    assert (again.status, again.json[0]["axes"][0]["largest"]) == (1, 29_824)


def test_the_example_workload_passes_its_own_check(cli, tmp_path):
    source = blocks(CHECKOUT / "docs" / "write-a-workload.md", "python")[0]
    (tmp_path / "outer.py").write_text(source)
    (probe,) = cli("probe", "outer.py", "--size", 50, "--python", sys.executable, "--json").json
    assert (probe["checked"], probe["expected_counts"]) == (True, {"entries": 50_000})


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    pages = (CHECKOUT / "docs").glob("*.md")
    assert [page.name for page in pages if f"](docs/{page.name})" not in readme] == []


def test_the_architecture_names_only_code_that_exists():
    page = (CHECKOUT / "docs" / "architecture.md").read_text()
    package = CHECKOUT / "harness" / "k2scale"
    roots = package, CHECKOUT, CHECKOUT / "harness" / "perf"
    paths = set(re.findall(r"`([\w/]+(?:\.py|/))`", page)) - {"workloads/your_name.py"}
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
    definitions = re.findall(r"`(\w+)` in `([\w/]+\.py)`", page)
    assert definitions
    for name, path in definitions:
        assert re.search(rf"^(def |class )?{name}\b", (package / path).read_text(), re.MULTILINE)
