"""Runs inside a build. For each benchmark on stdin, prints the calls that are made and shown."""

import ast
import importlib
import json
import sys
from types import SimpleNamespace
from unittest import mock

LIBRARIES = ("k2", "torch", "scipy")


def in_library(frame):
    return frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES


def calls_of(action, inputs):
    """Each call from outside a library into one, with its arguments and their defaults."""
    names = {id(value): name for name, value in getattr(inputs, "__dict__", {}).items()}
    calls = []

    def describe(value):
        if isinstance(value, (list, tuple)):
            return list(map(describe, value))
        if isinstance(value, dict):
            return {key: describe(item) for key, item in value.items()}
        if value is None or isinstance(value, (int, float, str)):
            return value
        return names.get(id(value), type(value).__name__)

    def profile(frame, event, _):
        if event == "call" and in_library(frame) and not in_library(frame.f_back):
            calls.append([frame.f_code.co_name, describe(frame.f_locals)])

    # The profiler does not see the methods of a compiled class.
    def noting(method):
        def call(*arguments, **keywords):
            if not in_library(sys._getframe(1)):
                calls.append([method.__name__, describe(arguments), describe(keywords)])
            return method(*arguments, **keywords)

        return call

    ragged = getattr(sys.modules.get("k2"), "RaggedTensor", SimpleNamespace(index=None))
    with mock.patch.object(ragged, "index", noting(ragged.index)):
        sys.setprofile(profile)
        try:
            return action(), calls
        finally:
            sys.setprofile(None)


def compare(workload, size, options, code):
    module = importlib.import_module(f"k2scale.workloads.{workload.replace('-', '_')}")
    *statements, last = ast.parse(code).body
    first_part = compile(ast.Module(statements, []), workload, "exec")
    last_part = compile(ast.Expression(last.value), workload, "eval")
    own, other = (module.setup(size, "cpu", **options) for _ in range(2))
    scope = {"size": size, "inputs": other}
    for name in ("_adapter", "_recipe"):
        scope.update(getattr(sys.modules.get(f"k2scale.workloads.{name}"), "__dict__", {}))
    scope.update({**vars(module), **getattr(other, "__dict__", {})})

    _, made = calls_of(lambda: module.run(own), own)
    result, shown = calls_of(lambda: exec(first_part, scope) or eval(last_part, scope), other)
    module.check(other, result)
    return {"made": made, "shown": shown}


if __name__ == "__main__":
    print(json.dumps({name: compare(**case) for name, case in json.load(sys.stdin).items()}))
