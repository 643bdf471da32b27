"""The command that may follow `--` in place of a workload."""

from __future__ import annotations

from k2scale.cli.output import ConsoleProgress
from k2scale.probe.command import is_command, join_command

# For one build, and with nothing stored yet.
_RUNS = {
    "probe": "once",
    "profile": "twice: with a size of 1 for its imports, and then with yours",
    "scale": "about 10 to 50 times, at growing sizes",
    "limit": "about 50 to 300 times: most at tiny sizes, and about 20 up to its limit",
    "trace": "about 50 to 300 times, all at small sizes",
    "headroom": "about 100 to 500 times: most with tiny values, and a few with yours",
    **dict.fromkeys(
        ("compare", "bisect", "watch"), "up to about 300 times on each build, at growing sizes"
    ),
}


def with_joined_command(arguments: list[str]) -> list[str]:
    """The functions take a command as one text, as hyperfine does."""
    verb, end = "".join(arguments[:1]), [*arguments, "--"].index("--") + 1
    words = arguments[end:]
    if verb not in _RUNS or not is_command(" ".join(words)):
        return arguments
    ConsoleProgress("--json" in arguments[:end]).announce(
        f"The command will run {_RUNS[verb]}. "
        "Its seeds are fixed, and what it writes is thrown away."
    )
    return [*arguments[:end], words[0] if len(words) == 1 else join_command(words)]
