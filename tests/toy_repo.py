"""Toy packages for tests: as wheels, and as git repositories that build offline in an instant.

    repo = ToyRepo(tmp_path / "repo")
    good = repo.commit(LIMIT=1000)              # toylib.LIMIT == 1000
    bad = repo.commit(LIMIT=500)
    repo.commit(broken=True)                    # its build fails
    cli("bisect", workload, *repo.flags, "--good", good, "--bad", bad)

This file is also the repository's build script, so it uses the standard library only.
"""

import base64
import hashlib
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

BUILD_COMMAND = "{python} build.py {wheel_dir}"
_FIRST_COMMIT_TIME = 1_700_000_000


def make_wheel(folder, name="toylib", version="1.0", source="", requires=(), tag="py3-none-any"):
    """Write a wheel whose one module holds `source`, and return its path."""
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        f"{name}.py": f"__version__ = {version!r}\n{source}",
        f"{info}/METADATA": "\n".join(fields) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = [_record_line(path, text.encode()) for path, text in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,"]) + "\n"
    Path(folder).mkdir(parents=True, exist_ok=True)
    wheel = Path(folder, f"{name}-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def _record_line(path, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(data)}"


class ToyRepo:
    """A repository of one module, on the branch `main`, with commits an hour apart."""

    def __init__(self, path, name="toylib", requires=()):
        self.path = Path(path)
        self.name = name
        self.commits = []
        self._requires = list(requires)
        self._constants = {}
        self._source = ""
        self.path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        (self.path / "build.py").write_text(Path(__file__).read_text())

    @property
    def flags(self):
        return ["--repo", str(self.path), "--build", BUILD_COMMAND]

    def commit(self, source=None, *, broken=False, **constants):
        """Return the new commit's hash. Constants and `source` carry over to later commits."""
        self._constants.update(constants)
        self._source = self._source if source is None else source
        lines = [f"{key} = {value!r}\n" for key, value in self._constants.items()]
        (self.path / f"{self.name}.py").write_text("".join(lines) + self._source)
        project = {"name": self.name, "requires": self._requires, "broken": broken}
        (self.path / "project.json").write_text(json.dumps(project))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", f"Change {len(self.commits)}")
        self.commits.append(self.git("rev-parse", "HEAD"))
        return self.commits[-1]

    def git(self, *arguments):
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "k2scale tests"
            env[f"GIT_{role}_EMAIL"] = "tests@example.invalid"
            env[f"GIT_{role}_DATE"] = f"{_FIRST_COMMIT_TIME + 3600 * len(self.commits)} +0000"
        command = ["git", *arguments]
        return subprocess.check_output(command, cwd=self.path, env=env, text=True).strip()


def _build(wheel_dir):
    project = json.loads(Path("project.json").read_text())
    if project["broken"]:
        sys.exit("error: this commit does not compile")
    source = Path(f"{project['name']}.py").read_text()
    make_wheel(wheel_dir, project["name"], "1.0", source, project["requires"])


if __name__ == "__main__":
    _build(sys.argv[1])
