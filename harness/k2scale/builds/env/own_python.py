"""An interpreter of the user's own, as a build. It is read and never changed.

This runs from a bare checkout too: Python 3.8, and the standard library alone.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from k2scale.builds.cache import recall, remember, stamp
from k2scale.builds.env import installed
from k2scale.builds.process import ISOLATED, run_quietly
from k2scale.errors import BadInputError, UnavailableError
from k2scale.probe.experiment import Build
from k2scale.records import BuildInfo
from k2scale.records.codec import digest

if TYPE_CHECKING:
    from importlib.metadata import Distribution

OLDEST_MINOR = 8
"""Probes run in Python 3.8 and newer."""
NO_VERSION = "unknown"
"""The version of a k2 that no wheel installed."""

_DESCRIBE = Path(__file__).parents[1] / "scripts" / "describe_python.py"
_ADVICE = "Give an environment's interpreter, such as .venv/bin/python."
_START_SECONDS = 60
_CODE = (".py", ".so", ".pth")
_MOST_LOOSE_FILES = 20_000


@dataclass(frozen=True)
class Description:
    executable: str
    version: str
    folders: list[str]
    """Where it imports from, the standard library aside."""
    k2_extension: str | None


def describe(python: Path, env: Mapping[str, str] = ISOLATED) -> Description:
    output = run_quietly([python, "-B", _DESCRIBE], env, _START_SECONDS).stdout
    try:
        found = next(line for line in reversed(output.splitlines()) if line.startswith("{"))
        description = Description(**json.loads(found))
    except (StopIteration, ValueError, TypeError) as error:
        raise BadInputError(f"{python} does not run as Python 3. {_ADVICE}") from error
    if int(description.version.split(".")[1]) < OLDEST_MINOR:
        raise UnavailableError(
            f"{python} is Python {description.version}. Probes need 3.{OLDEST_MINOR} or newer."
        )
    return description


def this_build() -> Build:
    """The running interpreter, as --python would see it, but with no use of the cache."""
    python, env = Path(sys.executable), _import_path()
    return Build(_inspect(python, describe(python, env), "k2")[0], python, env)


def own_build(path: str, package: str) -> Build:
    python, package, env = _locate(path), installed.normalize(package), _import_path()
    topic = f"{python} {package} {env}"
    known = recall("python", topic)
    if not known or known["state"] != _state(known["watched"], known["loose"]):
        description = describe(python, env)
        info, watched, loose = _inspect(python, description, package)
        known = {"info": asdict(info), "watched": watched, "loose": loose}
        # A wrapper, such as a version manager's shim, may start another Python tomorrow.
        if Path(description.executable).resolve() == python.resolve():
            remember("python", topic, {**known, "state": _state(watched, loose)})
    return Build(BuildInfo(**known["info"]), python, env)


def _import_path() -> dict[str, str]:
    """k2's own instructions for a source build put it on PYTHONPATH, so that is part of it."""
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {"PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in folders)}


def _locate(text: str) -> Path:
    """Symbolic links stay as they are: a virtual environment's interpreter is one."""
    path = Path(text).expanduser()
    if path.is_dir():
        path = path / "bin" / "python"
    elif not path.exists() and (found := shutil.which(text)):
        path = Path(found)
    if not path.is_file():
        raise BadInputError(f"--python {text!r} was not found. {_ADVICE}")
    return path.absolute()


def _inspect(
    python: Path, description: Description, package: str
) -> tuple[BuildInfo, list[str], list[str]]:
    """The build, the files that it was read from, and the code that no wheel installed."""
    folders = [Path(folder) for folder in description.folders]
    distributions = installed.distributions(folders)
    records = {name: distributions[name].read_text("RECORD") or "" for name in distributions}
    owned = {line.split(",")[0].split("/")[0] for line in "\n".join(records.values()).splitlines()}
    loose = [
        str(path)
        for folder in folders
        for path in sorted(folder.glob("*"))
        if path.name not in {*owned, "k2scale", "__pycache__"} and not path.name.startswith(".")
    ]
    loose += [
        str(source)
        for name, distribution in distributions.items()
        if name != "k2scale" and (source := _editable_source(distribution))
    ]
    origin = installed.Origin()
    if description.k2_extension and Path(description.k2_extension).suffix == ".so":
        loose.append(description.k2_extension)
        origin = installed.read_origin(Path(description.k2_extension))
        origin = installed.with_commit(origin, python, _import_path())
    watched = [python, python.parent.parent / "pyvenv.cfg", *folders]
    watched += [record for folder in folders for record in folder.glob("*.dist-info/RECORD")]

    versions = {name: distribution.version for name, distribution in sorted(distributions.items())}
    if package == "k2" and description.k2_extension:
        versions.setdefault("k2", NO_VERSION)
    found = package in versions
    info = BuildInfo(
        package=package if found else "python",
        version=versions[package] if found else description.version,
        key=digest(description.version, versions, sorted(records.items()), _state([], loose)),
        source="python",
        commit=origin.commit if package == "k2" else None,
        date=origin.commit_date if package == "k2" else None,
        python=description.version,
        torch=versions.get("torch"),
    )
    return info, [str(path) for path in watched], loose


def _editable_source(distribution: Distribution) -> Path | None:
    with contextlib.suppress(ValueError, KeyError):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin["dir_info"]["editable"]:
            return Path(unquote(urlsplit(origin["url"]).path))
    return None


def _state(watched: Sequence[str], loose: Sequence[str]) -> str:
    code = itertools.islice((file for root in loose for file in _code_in(root)), _MOST_LOOSE_FILES)
    return digest([stamp(path) for path in (*watched, *code)])


def _code_in(root: str) -> Iterator[str]:
    if root.endswith(_CODE):
        yield root
    for parent, folders, files in os.walk(root):
        is_environment = "pyvenv.cfg" in files
        visible = sorted(name for name in folders if not name.startswith("."))
        folders[:] = [] if is_environment else visible
        yield from (f"{parent}/{name}" for name in sorted(files) if name.endswith(_CODE))
