"""The `k2scale` command: parse, call one function, print."""

import os
import sys

INTERRUPTED = 130


def main(program: str = "k2scale.cli.app") -> None:
    """Import `program` and call its `run`. Ctrl-C ends either with 130, and with no traceback."""
    is_running = is_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal is_interrupted
        if not is_running:
            # There is nothing to clean up yet, and an import may swallow an exception.
            os._exit(INTERRUPTED)
        is_interrupted = True
        raise KeyboardInterrupt

    try:
        import importlib
        import signal

        # A shell starts a background job with the signal ignored.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, interrupt)
        run = importlib.import_module(program).run
        is_running = True
        sys.exit(run())
    except BaseException as error:
        # A late import may raise another error in its place, as numpy's does.
        if is_interrupted or isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        raise
