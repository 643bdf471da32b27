"""Reads a command with placeholders, such as `python decode.py --batch {size}`, as a workload."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path

from k2scale.errors import BadInputError
from k2scale.probe.declaration import Command, Declaration, leading_imports, parse_file
from k2scale.records.codec import digest
from k2scale.worker.script import PLACEHOLDER, is_interpreter, python_arguments

_FOLDER = re.compile(r"(?:^|(?<==))/.*/(?=[^/])")
_FLAG_OF_SIZE = re.compile(r"(?:^| )--?([A-Za-z][\w-]+)[ =]\{size\}(?: |$)")


def is_command(text: str) -> bool:
    first, *rest = text.split() or [""]
    return bool(PLACEHOLDER.search(text) or (rest and is_interpreter(first)))


def join_command(words: list[str]) -> str:
    """As `shlex.join`, but with no quotes around a word for its placeholders alone."""
    plain = (PLACEHOLDER.sub("x", word) for word in words)
    return " ".join(
        word if shlex.quote(own) == own else shlex.quote(word) for word, own in zip(words, plain)
    )


def read_command(text: str) -> Declaration:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise BadInputError(f"The command {text} cannot be read: {error}. Correct it.") from error
    names = list(dict.fromkeys(PLACEHOLDER.findall(text)))
    if not {"size", "batch"} & set(names):
        raise BadInputError(
            "The command has no {size}. Put that in place of the argument that is to grow, "
            "as in: -- python decode.py --batch {size}"
        )
    path, source, preload = _find_script(words)
    later_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    command = Command(words, [str(Path(folder).absolute()) for folder in later_path if folder])
    flag = _FLAG_OF_SIZE.search(" ".join(words))
    return Declaration(
        # Records get shared, so they hold no folder of this machine.
        name=join_command([_FOLDER.sub("", word) for word in words]),
        path=path,
        source=source,
        summary="",
        constants={
            "VERSION": digest(source, words, command.path)[:16],
            "UNIT": flag[1] if flag else "size" if "size" in names else "batch",
        },
        functions=["setup", "run"],
        options={} if "size" in names else {"grow": "batch", "batch": 1},
        open_options=[name for name in names if name not in ("size", "device")],
        preload=preload,
        command=command,
    )


def _find_script(words: list[str]) -> tuple[Path, str, list[str]]:
    """Its path, whose folder is the first to import from, its text and its libraries."""
    arguments, nowhere = python_arguments(words), Path("<command>").absolute()
    if arguments is None and not (is_interpreter(words[0]) or shutil.which(words[0])):
        raise BadInputError(f"There is no program {words[0]}. Check its name and its folder.")
    if arguments is None or arguments[0] == "-c":
        return nowhere, "", []
    if arguments[0] == "-m":
        module = Path(*arguments[1].split(".")).with_suffix(".py")
        imports = leading_imports(parse_file(module)[1], nowhere) if module.is_file() else []
        return nowhere, "", imports
    if not Path(arguments[0]).is_file():
        raise BadInputError(f"There is no script at {arguments[0]}. Check its name and its folder.")
    source, tree = parse_file(Path(arguments[0]))
    path = Path(arguments[0]).resolve()
    return path, source, leading_imports(tree, path)
