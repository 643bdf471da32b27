"""Runs the one job of a GitHub workflow on this machine, with stand-ins for the actions it uses.

    runner = Runner(tmp_path, remote=bare_repository, k2scale=checkout)
    job = runner.run(workflow, {"WORKLOADS": "op.py"}, ref="refs/pull/1/merge")

Each job starts with an empty workspace and home, at the same paths, as on GitHub. Only the remote
and the saved caches outlast it. Whatever the runner does not know raises an error.
"""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

_STEP_KEYS = {"name", "id", "if", "uses", "with", "run", "env", "working-directory"}
_STATUS_CHECK = re.compile(r"\b(always|cancelled|failure|success)\(\)")
_CHANNELS = ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")


@dataclass
class Job:
    env: dict[str, str]
    context: dict[str, str]
    """The values that expressions can name, such as `steps.results.outcome`."""
    statuses: dict[str, int] = field(default_factory=dict)
    """By name, for the `run` steps that were not skipped."""
    log: str = ""
    summary: str = ""
    artifacts: dict[str, set[str]] = field(default_factory=dict)

    @property
    def failures(self) -> dict[str, int]:
        return {name: status for name, status in self.statuses.items() if status}

    def evaluate(self, expression: str) -> object:
        values = self.context | {f"env.{name}": value for name, value in self.env.items()}

        def look_up(name: re.Match[str]) -> str:
            return repr(values.get(name[0], "") if name[1] == "steps" else values[name[0]])

        python = expression.replace("&&", " and ").replace("||", " or ")
        python = re.sub(r"!(?!=)", " not ", python)
        python = re.sub(r"\b(env|github|steps)\.[\w.-]+", look_up, python)
        checks = {
            "always": lambda: True,
            "cancelled": lambda: False,
            "failure": lambda: bool(self.failures),
            "success": lambda: not self.failures,
        }
        return eval(python.strip(), {"__builtins__": {}}, checks)

    def expand(self, values: dict[str, object]) -> dict[str, str]:
        return {
            key: re.sub(r"\$\{\{(.*?)\}\}", lambda m: str(self.evaluate(m[1])), str(value))
            for key, value in values.items()
        }

    def wants(self, step: dict[str, Any]) -> bool:
        condition = step.get("if", "success()").removeprefix("${{").removesuffix("}}")
        if not _STATUS_CHECK.search(condition):
            condition = f"success() && ({condition})"
        return bool(self.evaluate(condition))


class Runner:
    def __init__(self, folder: Path, remote: Path, k2scale: Path) -> None:
        self.workspace = folder / "work"
        self._home, self._caches = folder / "home", folder / "caches"
        self._remote, self._k2scale = remote, k2scale
        self._caches.mkdir(parents=True, exist_ok=True)

    def run(self, workflow: Path, edits: dict[str, str], ref: str = "main") -> Job:
        """`edits` are the changes that a user makes to the workflow's `env`."""
        document = yaml.safe_load(workflow.read_text())
        (definition,) = document["jobs"].values()
        assert edits.keys() <= document["env"].keys()
        for folder in (self.workspace, self._home):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        context = {
            "github.ref": ref,
            "github.run_id": f"{len(list(self._caches.iterdir())):04}",
            "github.run_attempt": "1",
            "github.token": "none",
            "github.event.repository.default_branch": "main",
        }
        job = Job(self._environment(), context)
        job.env |= job.expand(document["env"] | edits | definition.get("env", {}))
        for step in filter(job.wants, definition["steps"]):
            assert step.keys() - {"timeout-minutes"} <= _STEP_KEYS
            if "uses" in step:
                self._use(job, step["uses"].partition("@")[0], job.expand(step["with"]))
            else:
                self._run_step(job, step, document["defaults"]["run"]["shell"])
        return job

    def _environment(self) -> dict[str, str]:
        foreign = ("GIT_", "GITHUB_", "K2SCALE_CACHE", "CCACHE_", "XDG_CACHE_HOME")
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(foreign)},
            "HOME": str(self._home),
            "GITHUB_REPOSITORY": f"owner/{self._remote.stem}",
            "GITHUB_SERVER_URL": "https://github.invalid",
        }

    def _run_step(self, job: Job, step: dict[str, Any], shell: str) -> None:
        script = self._home / "step.sh"
        script.write_text(job.expand(step)["run"])
        files = {name: self._home / name for name in _CHANNELS}
        for file in files.values():
            file.write_text("")
        done = subprocess.run(
            shlex.split(shell.format(shlex.quote(str(script)))),
            cwd=self.workspace / step.get("working-directory", ""),
            env=job.env | job.expand(step.get("env", {}) | files),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        job.statuses[step["name"]] = done.returncode
        job.log += f"## {step['name']}\n{done.stdout}"
        job.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        job.env |= _assignments(files["GITHUB_ENV"])
        for folder in files["GITHUB_PATH"].read_text().splitlines():
            job.env["PATH"] = f"{folder}:{job.env['PATH']}"
        own = f"steps.{step.get('id')}"
        job.context[f"{own}.outcome"] = "failure" if done.returncode else "success"
        for name, value in _assignments(files["GITHUB_OUTPUT"]).items():
            job.context[f"{own}.outputs.{name}"] = value

    def _use(self, job: Job, action: str, inputs: dict[str, str]) -> None:
        names = inputs.get("path", ".").replace("~", str(self._home)).split()
        paths = [self.workspace / name for name in names]
        path = paths[0]
        match action:
            case "actions/checkout" if "repository" in inputs:
                path.symlink_to(self._k2scale)
            case "actions/checkout":
                assert inputs["fetch-depth"] == "0"
                ref = inputs.get("ref", job.context["github.ref"])
                _call("git", "clone", "--quiet", "--no-checkout", self._remote, path)
                _call("git", "-C", path, "fetch", "--quiet", "origin", ref)
                target = ["--detach"] if ref.startswith("refs/pull/") else ["-B", ref]
                _call("git", "-C", path, "checkout", "--quiet", *target, "FETCH_HEAD")
            case "actions/setup-python":
                pass
            case "actions/cache/save":
                archive = self._caches / inputs["key"]
                folders = (file.relative_to(self._home) for file in paths)
                _call("tar", "--posix", "-cf", archive, "-C", self._home, *folders)
            case "actions/cache/restore":
                if saved := sorted(self._caches.glob(f"{inputs['restore-keys']}*")):
                    _call("tar", "-xf", saved[-1], "-C", self._home)
            case "actions/upload-artifact":
                files = {str(file.relative_to(path)) for file in path.rglob("*")}
                job.artifacts[inputs["name"]] = files
            case _:
                raise NotImplementedError(action)


def _assignments(file: Path) -> dict[str, str]:
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


def _call(*command: str | Path) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    subprocess.run(command, env=env, check=True)
