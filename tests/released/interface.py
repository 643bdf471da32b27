"""Takes stock of what k2scale offers, by running it on toy libraries.

To pin a release, run this file with that release's `harness` and then `tests` on PYTHONPATH:

    python interface.py FOLDER_FOR_THE_PINS EMPTY_WORKING_FOLDER
"""

import dataclasses
import enum
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import typer.main
from toy_repo import make_wheel
from toy_workloads import write_workload

import k2scale
from k2scale import api
from k2scale.cli.app import make_app

TOY = """
import toylib

def run(size):
    if size >= toylib.LIMIT:
        raise OverflowError("the index does not fit in int32")
"""
COMPILED = """
import ctypes, pathlib
offset = ctypes.CDLL(str(pathlib.Path(__file__).with_name("liboffset.so"))).offset

def run(size): return offset(size)
def check(size, result): assert result == 1000 * size + 7
"""
LIMITS = {"1.0": 8, "1.1": 4, "1.2": 2}
BUDGET = ("--memory", "256MiB")
ON_RELEASES = ("toy.py", "--package", "toylib", "--find-links", "wheels", *BUDGET)
WATCH = ("watch", *ON_RELEASES, "--to", 16, "--no-trace")
LISTINGS = {"list_versions": "versions", "list_workloads": "workloads", "list_cache": "cache list"}


def flags(command=None, name=""):
    command = command or typer.main.get_command(make_app())
    found = {
        name: sorted(
            flag for parameter in command.params for flag in parameter.opts if flag[0] == "-"
        )
    }
    for word, inner in getattr(command, "commands", {}).items():
        found.update(flags(inner, f"{name} {word}".strip()))
    return found


def parameters(name):
    """Those that may be given by position, in their order, and the keywords and members."""
    target = getattr(k2scale, name)
    if isinstance(target, enum.EnumMeta):
        return {"positional": [], "named": [f"{member.name}={member.value}" for member in target]}
    if not (inspect.isfunction(target) or dataclasses.is_dataclass(target)):
        own = set(dir(target)) - set(dir(Exception)) if inspect.isclass(target) else ()
        return {"positional": [], "named": sorted(member for member in own if member[0] != "_")}
    taken = inspect.signature(target).parameters.values()
    named = [parameter.name for parameter in taken if parameter.kind is not parameter.VAR_KEYWORD]
    for rest in (parameter for parameter in taken if parameter.kind is parameter.VAR_KEYWORD):
        is_run = "RunSettings" in rest.annotation
        named += (api.RunSettings if is_run else k2scale.Sources).__annotations__
    return {
        "positional": [
            parameter.name
            for parameter in taken
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ],
        "named": sorted(set(named)),
        "required": [
            parameter.name
            for parameter in taken
            if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
        ],
    }


def field_paths(value, path=""):
    if isinstance(value, list):
        return {inner for item in value for inner in field_paths(item, path)}
    if not isinstance(value, dict):
        return set()
    names = {f"{path}.{key}".lstrip("."): item for key, item in value.items()}
    return {*names, *(inner for name, item in names.items() for inner in field_paths(item, name))}


def has_path(value, path):
    """Whether the dotted attribute is there; in a list, on any item."""
    if isinstance(value, list | tuple):
        return any(has_path(item, path) for item in value)
    first, _, rest = path.partition(".")
    if hasattr(value, "columns"):
        return first in value.columns
    return hasattr(value, first) and (not rest or has_path(getattr(value, first), rest))


def documented_paths(value, quoted, path=""):
    """The fields of a result and of every record, a frame's columns, and what the manual quotes."""
    if isinstance(value, list | tuple):
        return {inner for item in value for inner in documented_paths(item, quoted, path)}
    if hasattr(value, "columns"):
        return set(value.columns)
    if not dataclasses.is_dataclass(value):
        return set()
    fields = {field.name for field in dataclasses.fields(value)}
    found = set()
    for name in (member for member in {*fields, *dir(value)} if member[0] != "_"):
        is_record = type(value).__module__.startswith("k2scale.records")
        is_field = name in fields and (not path or is_record)
        if (is_field or name in quoted) and not callable(getattr(value, name)):
            own = f"{path}.{name}".lstrip(".")
            found |= {own, *documented_paths(getattr(value, name), quoted, own)}
    return found


def publish(folder, version):
    make_wheel(folder / "wheels", version=version, source=f"LIMIT = {LIMITS[version]}")


def offline(folder):
    """The toy's releases come from its folder alone, and stay out of the user's cache."""
    return {"K2SCALE_CACHE": str(folder / "cache"), "PIP_NO_INDEX": "1"}


def prepare(folder):
    write_workload(folder, TOY)
    (folder / "c").mkdir()
    write_workload(folder / "c", COMPILED, "offset.py")
    compiler = ["cc", "-O1", "-fwrapv", "-shared", "-fPIC", "-o", "c/liboffset.so", "-xc", "-"]
    subprocess.run(compiler, input=b"int offset(int n) { return n * 1000 + 7; }", check=True)
    (folder / "LG.txt").write_text("0 1 1 1\n1 2 2 0\n2\n")
    (folder / "crash.log").write_text("Check failed: byte_offset >= 0 (-1803461652 vs. 0)\n")
    publish(folder, "1.0")


def printed(*words, program=("-m", "k2scale")):
    command = [sys.executable, *program, *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()[:1]]


def on_the_toy(folder):
    """What the commands print, and what the functions return, for a limit that shrinks."""
    releases = k2scale.Sources(package="toylib", find_links=("wheels",))
    newest = dataclasses.replace(releases, requirements=("toylib==1.1",))
    search = {"memory": "256MiB", "largest": 16}
    watch = {**search, "trace": False, "results": "watched"}
    printed(*WATCH)
    k2scale.watch(["toy.py"], releases, **watch)
    publish(folder, "1.1")
    toy = ("toy.py", "--with", "toylib==1.1", "--find-links", "wheels", *BUDGET)
    commands = {
        "watch": WATCH[1:],
        "probe": [*toy, "--size", 4],
        "limit": [*toy, "--to", 16],
        "scale": [*toy, "--to", 16],
        "bisect": [*ON_RELEASES, "--good", "1.0", "--bad", "1.1", "--size", 4],
        "compare": [*WATCH[1:], "--base", "1.0", "--head", "1.1"],
        "versions": ON_RELEASES[1:5],
        "workloads": [],
        "explain": ["crash.log"],
        "check": ["--lg", "LG.txt", "--tokens", 500],
        "doctor": ["--python", sys.executable],
        "cache list": [],
        "cache prune": ["--all", "--dry-run"],
    }
    prints = {name: printed(*name.split(), *words) for name, words in commands.items()}
    build = k2scale.get_build(requirement="toylib==1.1", find_links="wheels")
    return prints, {
        "get_build": build,
        "get_builds": list(k2scale.get_builds(newest)),
        "watch": k2scale.watch(["toy.py"], releases, **watch),
        "run_probe": k2scale.run_probe("toy.py", 4, build=build, memory="256MiB"),
        "sweep_probes": list(k2scale.sweep_probes("toy.py", 4, newest, memory="256MiB")),
        "sweep_limits": list(k2scale.sweep_limits(["toy.py"], newest, **search)),
        "measure_scaling": k2scale.measure_scaling("toy.py", build=build, **search),
        "sweep_scaling": list(k2scale.sweep_scaling(["toy.py"], newest, **search)),
        "measure_machine": k2scale.measure_machine(["toy.py"], build=build, **search),
        "bisect": k2scale.bisect("toy.py", "1.0", "1.1", releases, size=4, memory="256MiB"),
        "compare": k2scale.compare("1.0", "1.1", ["toy.py"], releases, trace=False, **search),
        "list_versions": k2scale.list_versions(releases),
        "list_workloads": k2scale.list_workloads(),
        "explain_log": k2scale.explain_log("crash.log"),
        "check_graph": k2scale.check_graph(lg="LG.txt", tokens=500),
        "examine_machine": k2scale.examine_machine(k2scale.Sources(pythons=(sys.executable,))),
        "list_cache": k2scale.list_cache(),
        "prune_cache": k2scale.prune_cache(older_than=0, dry_run=True),
    }


def on_compiled_code():
    """The same for all that needs the tracer or memray, which the user's cache holds."""
    path, budget = "c/offset.py", {"memory": "256MiB"}
    own, with_memray = ("--python", sys.executable), ("--with", "six==1.16.0")
    bare = [str(Path(k2scale.__file__).with_name("bare.py"))]
    prints = {
        "trace": printed("trace", path, *own, *BUDGET),
        "traced limit": printed("limit", path, *own, *BUDGET, "--to", "3M"),
        "headroom": printed("headroom", path, *own, *BUDGET, "--size", "3M"),
        "profile": printed("profile", path, *with_memray, *BUDGET, "--size", 1, "--out", "out"),
        "first-run": printed(
            "first-run", path, "--device", "cpu", *BUDGET, "--to", 4, program=bare
        ),
        "report": printed("report", "--out", "report"),
        "report.json": json.loads(Path("report/report.json").read_text()),
    }
    build, sources = k2scale.get_build(python=own[1]), k2scale.Sources(pythons=own[1:])
    experiment, six = k2scale.make_experiment(path, **budget), with_memray[1:]
    return prints, {
        "trace_workload": k2scale.trace_workload(path, build=build, **budget),
        "trace_experiments": list(k2scale.trace_experiments(build, [experiment])),
        "sweep_traces": list(k2scale.sweep_traces([path], sources, **budget)),
        "find_limit": k2scale.find_limit(path, build=build, largest="3M", **budget),
        "find_headroom": k2scale.find_headroom(path, "3M", build=build, **budget),
        "sweep_headroom": list(k2scale.sweep_headroom(path, "3M", sources, **budget)),
        "profile_memory": list(
            k2scale.profile_memory(path, 1, "out", k2scale.Sources(requirements=six), **budget)
        ),
        **{
            f"load_results {kind}": k2scale.load_results(kind=kind)
            for kind in ("probe", "limit", "trace", "instructions", "bisection")
        },
    }


def run_everything(folder):
    """Returns the JSON of each command and the result of each function. It works in `folder`."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        prepare(folder)
        with mock.patch.dict(os.environ, offline(folder)):
            toy = on_the_toy(folder)
        compiled = on_compiled_code()
    finally:
        os.chdir(before)
    return {**toy[0], **compiled[0]}, {**toy[1], **compiled[1]}


def pin(pins, folder):
    checkout = Path(k2scale.__file__).parents[2]
    pages = [checkout / "README.md", *checkout.glob("docs/*.md")]
    quoted = {word for page in pages for word in re.findall(r"`(\w+)`", page.read_text())}
    prints, returns = run_everything(folder)
    fields = {name: sorted(field_paths(output)) for name, output in prints.items()}
    attributes = {
        name: sorted(documented_paths(result, quoted)) for name, result in returns.items()
    }
    # The manual describes these only by what their commands print.
    for function, command in LISTINGS.items():
        attributes[function] = [
            path for path in fields[command] if has_path(returns[function], path)
        ]
    files = {
        "flags": flags(),
        "json_fields": fields,
        "parameters": {name: parameters(name) for name in k2scale.__all__},
        "attributes": attributes,
    }
    for name, entries in files.items():
        lines = ",\n".join(
            f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries.items()
        )
        (pins / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    pin(*(Path(argument).absolute() for argument in sys.argv[1:]))
