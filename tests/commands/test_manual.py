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
def test_the_examples_of_the_readme_run(tmp_path):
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


def test_the_example_workload_passes_its_own_check(cli, tmp_path):
    source = blocks(CHECKOUT / "docs" / "write-a-workload.md", "python")[0]
    (tmp_path / "outer.py").write_text(source)
    (probe,) = cli("probe", "outer.py", "--size", 50, "--python", sys.executable, "--json").json
    assert (probe["checked"], probe["expected_counts"]) == (True, {"entries": 50_000})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
