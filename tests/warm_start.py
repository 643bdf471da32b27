"""Runs `python -m k2scale` in forks of one process that holds its imports, which take a second.

Each command still has a process of its own, with its own folder, variables and exit status.
"""

import gc
import json
import os
import runpy
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, Popen

_IMPORTS = ("k2scale.cli.app", "k2scale.predict.memory.record", "k2scale.predict.axes.study")
_READ_AT_THE_START = ("PYTHON", "LD_", "LC_", "LANG", "COLUMNS", "TERM", "FORCE_COLOR", "NO_COLOR")


def _start_of(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_THE_START)}


class WarmStart(Popen):
    def __init__(self):
        self._start = _start_of(os.environ)
        super().__init__([sys.executable, __file__], bufsize=0, stdin=PIPE, stdout=PIPE)

    def serves(self, env):
        return _start_of(env) == self._start

    def run(self, arguments, env, cwd):
        """Returns the exit status, stdout and stderr."""
        with tempfile.TemporaryDirectory() as folder:
            outputs = [f"{folder}/{name}" for name in ("stdout", "stderr")]
            self.stdin.write(json.dumps([arguments, env, str(cwd), outputs]).encode() + b"\n")
            return int(self.stdout.readline()), *(Path(path).read_bytes() for path in outputs)


def _serve():
    """Returns in each fork, which then ends as any interpreter does."""
    for module in _IMPORTS:
        import_module(module)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


if __name__ == "__main__":
    sys.argv[1:], variables, sys.path[0], outputs = _serve()
    os.chdir(sys.path[0])
    os.environ.clear()
    os.environ.update(variables)
    for number, (path, mode) in enumerate(zip([os.devnull, *outputs], "raa", strict=True)):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), number)
    runpy.run_module("k2scale", run_name="__main__", alter_sys=True)
