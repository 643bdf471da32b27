"""A user's command as a workload. A Python script runs in this very process, as `__main__`."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import io
import itertools
import logging
import os
import random
import re
import runpy
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterator, Mapping, Sequence

from k2scale.worker import meter, stand_in
from k2scale.worker.own_code import is_library, is_own
from k2scale.worker.private_files import PrivateFiles
from k2scale.worker.workload import Workload

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_INTERPRETER = re.compile(r"python[\d.]*")
_SEED = 0


class ScriptExit(Exception):
    """Its status was not 0. What it printed last says why."""


class _ImmediateExit(BaseException):
    """It called `os._exit`."""


def is_interpreter(word: str) -> bool:
    return bool(_INTERPRETER.fullmatch(Path(word).name))


def python_arguments(words: Sequence[str]) -> list[str] | None:
    """From the script, `-m` or `-c` on. None for a command that needs a process of its own."""
    if not is_interpreter(words[0]):
        return list(words) if words[0].endswith(".py") else None
    rest = list(itertools.dropwhile(("-u", "-B").__contains__, words[1:]))
    is_script = rest and not rest[0].startswith("-")
    return rest if is_script or (len(rest) > 1 and rest[0] in ("-m", "-c")) else None


class Script(Workload):
    refusals = ScriptExit, AssertionError, ValueError

    def __init__(self, fields: Mapping[str, Any], device: str) -> None:
        super().__init__(fields, device)
        self._words, self._later_path = fields["command"]["words"], fields["command"]["path"]
        self._folder = Path.cwd()
        self._files: PrivateFiles | None = None
        self._imports: _Imports | None = None

    def load(self) -> None:
        if not self._imports:
            self._imports = _Imports()
            self._handlers = list(logging.root.handlers)
            # Last, or a k2 on PYTHONPATH would replace that of the build.
            sys.path += self._later_path
            os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ.get('PATH', '')}"
            vars(self.module).update(setup=self._setup, run=self._run)
        self._imports.forget_work()

    def protect_files(self, options: Mapping[str, Any], kept: Path | None) -> Path | None:
        words = [*self._words, *map(str, options.values())]
        anchors = [self._folder, *self._folder.glob("*"), Path.home(), Path(tempfile.gettempdir())]
        anchors += (Path(word.rpartition("=")[2]) for word in words)
        self._files = PrivateFiles((Path(os.path.realpath(name)) for name in anchors), kept)
        return kept and self._files.kept

    def warm_up(self, size: int, options: Mapping[str, Any]) -> None:
        with contextlib.suppress(Exception):
            self._run(self.call("setup", options, size, self._device))

    def _setup(self, size: int, device: str, **options: Any) -> list[str]:
        """Undo what an earlier run left, as far as that would change the next."""
        assert self._imports
        if self._files:
            self._files.renew()
        os.chdir(self._folder)
        self._imports.forget_work()
        logging.root.handlers[:] = self._handlers
        random.seed(_SEED)
        vars(tempfile).update(_Random=functools.partial(random.Random, _SEED), _name_sequence=None)
        for name in _PREPARATIONS.keys() & sys.modules.keys():
            _PREPARATIONS[name](sys.modules[name])
        values = {"batch": size, **options, "size": size, "device": device}
        return [PLACEHOLDER.sub(lambda name: str(values[name[1]]), word) for word in self._words]

    def _run(self, words: Sequence[str]) -> ModuleType:
        """The result holds the script's variables, since freeing them is no part of its work."""
        main, arguments = ModuleType("__main__"), python_arguments(words)
        vars(main)["__builtins__"], own_main = builtins, sys.modules["__main__"]
        try:
            with _own_streams(), _ending_as_a_process():
                self._execute(main, arguments) if arguments else _run_program(words)
        except Exception as error:
            if cause := self._files and self._files.explain(error):
                raise ScriptExit(f"{cause} ({error})") from error
            raise
        finally:
            sys.modules["__main__"] = own_main
        return main

    def _execute(self, main: ModuleType, arguments: Sequence[str]) -> None:
        assert self._imports
        sys.modules["__main__"] = main
        first, *rest = arguments
        sys.argv = _Arguments([first, *rest[first in ("-m", "-c") :]], self._imports.note_work)
        if first == "-m":
            runpy._run_module_as_main(rest[0])  # type: ignore[attr-defined]
        elif first == "-c":
            exec(compile(rest[0], "<string>", "exec", dont_inherit=True), vars(main))
        else:
            main.__file__ = str(Path(first).absolute())
            exec(self._code, vars(main))


@contextlib.contextmanager
def _own_streams() -> Iterator[None]:
    """A script may close or redirect its output. That must not outlast its run."""
    streams, copies = (sys.stdout, sys.stderr), {fd: os.dup(fd) for fd in (1, 2)}
    # Held here, since freeing one would close the buffer that a script has wrapped anew.
    fresh = [
        io.TextIOWrapper(io.FileIO(fd, "w", False), own.encoding, own.errors, write_through=True)
        for fd, own in zip(copies, streams)
    ]
    sys.stdout, sys.stderr = fresh
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        sys.stdout, sys.stderr = streams
        for fd, copy in copies.items():
            os.dup2(copy, fd)
            os.close(copy)


@contextlib.contextmanager
def _ending_as_a_process() -> Iterator[None]:
    """Do what the interpreter does as it exits, but live on. Raises ScriptExit."""
    pid, threads, leave, register = os.getpid(), {*threading.enumerate()}, os._exit, atexit.register
    callbacks, status = contextlib.ExitStack(), None

    def leave_run(status: int) -> None:
        if (os.getpid(), threading.current_thread()) != (pid, threading.main_thread()):
            leave(status)
        raise _ImmediateExit(status)

    def register_for_run(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        add: Any = callbacks.callback if is_own(sys._getframe(1).f_code.co_filename) else register
        return add(function, *arguments, **keywords)

    vars(os)["_exit"], vars(atexit)["register"] = leave_run, register_for_run
    try:
        try:
            yield
        except SystemExit as stop:
            status = stop.code
        if not status:
            _join_workers(threads)
        callbacks.close()
    except _ImmediateExit as stop:
        status = stop.args[0]
    finally:
        os._exit, atexit.register = leave, register
        if os.getpid() != pid:  # The script's own fork must not go on as a second worker.
            leave(status if isinstance(status, int) else bool(status or sys.exc_info()[0]))
    if status:
        raise ScriptExit(f"status {status}" if isinstance(status, int) else status)


def _join_workers(earlier: set[threading.Thread]) -> None:
    processes: Any = getattr(sys.modules.get("multiprocessing"), "active_children", list)()
    threads = set(threading.enumerate()) - earlier
    # An executor's threads and processes end only when the interpreter does.
    executors = {own for own in threads if "Executor" in f"{own.name} {type(own).__name__}"}
    for worker in (*threads - executors, *(() if executors else processes)):
        if not worker.daemon:
            worker.join()


def _run_program(words: Sequence[str]) -> None:
    status = subprocess.run(words, check=False).returncode
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


class _Arguments(list):  # type: ignore[type-arg]
    def __init__(self, words: Sequence[str], on_read: Callable[[], None]) -> None:
        super().__init__(words)
        self._on_read = on_read

    def __getitem__(self, place: Any) -> Any:
        self._on_read()
        return super().__getitem__(place)

    def __iter__(self) -> Iterator[str]:
        self._on_read()
        return super().__iter__()

    def __reduce__(self) -> Any:
        return list, (self.copy(),)


class _Imports:
    """Leaves each import out of the measurement, wherever in the script it stands.

    A module of the user's that reads the arguments or writes a file while it is imported does the
    script's work. It is measured, and imported anew in each run.
    """

    def __init__(self) -> None:
        self._running: list[str] = []
        self._working: set[str] = set()
        # The interpreter looks this up for each module that is not loaded yet.
        machinery: Any = sys.modules["_frozen_importlib"]
        machinery._find_and_load = functools.partial(self._load, machinery._find_and_load)
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.mkdir", "os.chdir") or (event == "open" and arguments[2] & os.O_CREAT):
            self.note_work()

    def note_work(self) -> None:
        files = (getattr(sys.modules.get(name), "__file__", None) for name in self._running)
        if not any(file and is_library(file) for file in files):
            self._working.update(self._running)

    def forget_work(self) -> None:
        while self._working:
            package, _, name = (module := self._working.pop()).rpartition(".")
            sys.modules.pop(module, None)
            getattr(sys.modules.get(package), "__dict__", {}).pop(name, None)

    def _load(self, load: Callable[..., ModuleType], name: str, *more: Any) -> ModuleType:
        if name in sys.modules or threading.current_thread() is not threading.main_thread():
            return load(name, *more)
        with meter.pause(unless=lambda: name in self._working):
            self._running.append(name)
            try:
                module = load(name, *more)
            finally:
                self._running.pop()
            if name in _PREPARATIONS:
                _PREPARATIONS[name](module)
            return module


def _prepare_numpy(module: Any) -> None:
    module.seed(_SEED)
    # `default_rng()` takes its seed from here.
    module.bit_generator.randbits = random.Random(_SEED).getrandbits


def _prepare_torch(torch: Any) -> None:
    torch.manual_seed(_SEED)
    stand_in.redirect_imported()
    # torch refuses a second call, and icefall's scripts all make one.
    setter = getattr(torch.set_num_interop_threads, "__wrapped__", torch.set_num_interop_threads)
    torch.set_num_interop_threads = _Tolerant(RuntimeError)(setter)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class _Tolerant(contextlib.suppress, contextlib.ContextDecorator):
    pass


_PREPARATIONS: dict[str, Callable[[Any], None]] = {
    "numpy.random": _prepare_numpy,
    "torch": _prepare_torch,
    "k2": lambda _: stand_in.redirect_imported(),
    "multiprocessing": lambda module: module.set_start_method(None, force=True),
}
