"""A workload file, loaded inside the build. It answers the host, which never imports one."""

from __future__ import annotations

import inspect
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Mapping

from k2scale.worker import stand_in
from k2scale.worker.channel import Channel

CONSTANTS = ("UNIT", "UNITS", "VERSION", "SMALLEST", "CHOICES", "DEVICES", "AXES", "FORMS")
FUNCTIONS = (
    "setup",
    "run",
    "check",
    "counts",
    "observed",
    "stages",
    "check_options",
    "form_defaults",
)
_MODULE_NAME = "k2scale_workload"
_PATH_VARIABLE = "_K2SCALE_WORKLOAD"
_ARGUMENTS = {
    "setup": ("size", "device"),
    "run": ("inputs",),
    "check": ("inputs", "result"),
    "observed": ("result",),
}
_DEFERRING = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


class Workload:
    refusals: tuple[type[Exception], ...] = ()
    """Errors that leave the process sound. A new one would have to import everything again."""

    def __init__(self, fields: Mapping[str, Any], device: str) -> None:
        self._device, path = device, fields["path"]
        self._code = compile(fields["source"], path, "exec", dont_inherit=True, optimize=0)
        self.module = ModuleType(_MODULE_NAME)
        self.module.__file__ = path

    def load(self) -> None:
        """Run the file's top level. Each child does, so none sees another's state."""
        sys.modules[_MODULE_NAME] = self.module
        os.environ[_PATH_VARIABLE] = self._code.co_filename
        exec(self._code, self.module.__dict__)

    def protect_files(self, options: Mapping[str, Any], kept: Path | None) -> Path | None:
        """Only a script's runs are kept from the user's files. Returns the way to `kept`."""
        return kept

    def warm_up(self, size: int, options: Mapping[str, Any]) -> None:
        """Import what a run would. A workload's file does that as it loads."""

    def has(self, function: str) -> bool:
        return callable(getattr(self.module, function, None))

    def check_signatures(self) -> None:
        """A function that cannot be called is the file's fault, and no outcome of a probe."""
        for function in filter(self.has, _ARGUMENTS):
            arguments, target = _ARGUMENTS[function], getattr(self.module, function)
            if function in ("run", "check") and any(test(target) for test in _DEFERRING):
                raise TypeError(f"`{function}` must not be async or yield, or its body never runs")
            try:
                signature = inspect.signature(target, follow_wrapped=False)
                # The further parameters of `setup` are options.
                (signature.bind_partial if function == "setup" else signature.bind)(*arguments)
            except ValueError:
                continue  # A compiled function may not tell.
            except TypeError:
                raise TypeError(f"`{function}` must take ({', '.join(arguments)})") from None

    def defaults(self) -> dict[str, Any]:
        parameters = list(inspect.signature(self.module.setup).parameters.values())[2:]
        return {arg.name: arg.default for arg in parameters if arg.default is not arg.empty}

    def call(self, function: str, options: Mapping[str, Any], *arguments: Any) -> Any:
        """Call a function with as many of the options and their defaults as it takes.

        One that names `device` among its keywords gets that too.
        """
        target = getattr(self.module, function)
        parameters = inspect.signature(target).parameters
        takes_any = any(arg.kind is arg.VAR_KEYWORD for arg in parameters.values())
        merged = self.defaults()
        merged.update({k: _like(merged.get(k), value) for k, value in options.items()})
        if "device" in list(parameters)[len(arguments) :]:
            merged["device"] = self._device
        if merged.pop(stand_in.OPTION, False):
            stand_in.begin()
        result = target(
            *arguments, **{k: v for k, v in merged.items() if takes_any or k in parameters}
        )
        stand_in.redirect_imported()
        return result

    def counts(self, size: int, options: Mapping[str, Any]) -> dict[str, int]:
        return _plain(self.call("counts", options, size)) if self.has("counts") else {}

    def observed(self, result: Any) -> dict[str, int]:
        return _plain(self.module.observed(result)) if self.has("observed") else {}

    def check(self, inputs: Any, result: Any) -> None:
        """Raises AssertionError, also for a `check` that returns False, or an array with one."""
        verdict: Any = self.module.check(inputs, result) if self.has("check") else None
        is_array = "bool" in str(getattr(verdict, "dtype", ""))
        if verdict is False or (is_array and not verdict.all()):
            raise AssertionError("`check` returned False.")

    def stages(self, size: int, options: Mapping[str, Any]) -> list[tuple[str, Any, int]]:
        stages = self.call("stages", options, size) if self.has("stages") else ()
        return [(str(name), dict(settings), int(count)) for name, settings, count in stages]


def open_workload(fields: Mapping[str, Any], device: str) -> Workload:
    sys.argv[:], sys.path[:0] = [fields["path"]], fields["search_path"]
    if not fields["command"]:
        return Workload(fields, device)
    from k2scale.worker.script import Script  # Only now: its imports would add to every probe.

    return Script(fields, device)


def load_in_spawned_process() -> None:
    path = os.environ[_PATH_VARIABLE]
    Workload({"path": path, "source": Path(path).read_bytes()}, "cpu").load()


def answer_questions(channel: Channel, workload: Workload, question: dict[str, Any]) -> None:
    workload.load()
    while question.get("ask"):
        channel.send("answer", value=answer(workload, question))
        question = channel.receive()


def answer(workload: Workload, question: dict[str, Any]) -> Any:
    if question["ask"] == "counts":
        return workload.counts(question["size"], question["options"])
    if question["ask"] == "stages":
        return workload.stages(question["size"], question["options"])
    if question["ask"] == "form_defaults":
        try:
            return workload.call("form_defaults", question["options"])
        except ValueError:
            return None  # `check_options` is asked next, and says why.
    if question["ask"] == "check_options":
        try:
            workload.call("check_options", question["options"])
        except ValueError as objection:
            return str(objection)
        return None
    workload.check_signatures()
    found = vars(workload.module)
    return {
        "constants": {name: found[name] for name in CONSTANTS if name in found},
        "functions": [name for name in FUNCTIONS if workload.has(name)],
        "defaults": workload.defaults() if workload.has("setup") else {},
    }


def _like(default: Any, value: Any) -> Any:
    """Restore the types that JSON lacks."""
    if isinstance(default, tuple) and isinstance(value, list):
        return tuple(value)
    return Path(value) if isinstance(default, Path) else value


def _plain(counts: Mapping[str, Any]) -> dict[str, int]:
    return {str(name): int(count) for name, count in counts.items()}
