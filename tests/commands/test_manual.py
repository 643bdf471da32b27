import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.usefixtures("huge_pages")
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
