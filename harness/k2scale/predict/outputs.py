"""With no `check`, a rehearsal is held against what unarmed runs print, write and return."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from k2scale.probe.transcript import Transcript

Output = Mapping[str, Sequence[str]]
"""The words of each part: a stream, a file, or a member of the result."""

_WORD = re.compile(r"[\w.+-]+|\S")
_LARGEST_TEXT = 2**18


def read_output(seen: Transcript, copies: Path) -> Output | None:
    """None if a check judged the run, or it did not end. `copies` holds the files that it wrote."""
    if "result" not in seen.last:
        return None
    output = {name: [text] for name, text in seen.last["result"]["parts"].items()}
    for name, stream in (("stdout", seen.stdout), ("stderr", seen.stderr)):
        output[name] = [*_WORD.findall(stream.text()), stream.digest_of_middle]
    for path in sorted(copies.rglob("*")):
        if not path.is_symlink() and path.is_file():
            # A log has the time in its name.
            name = re.sub(r"\d+", "#", f"file {path.relative_to(copies)}")
            output.setdefault(name, []).extend(_words_of_file(path.read_bytes()))
    return output


def _words_of_file(data: bytes) -> list[str]:
    text, rest = (b"", data) if b"\0" in data else (data[:_LARGEST_TEXT], data[_LARGEST_TEXT:])
    return [*_WORD.findall(text.decode(errors="replace")), hashlib.sha256(rest).hexdigest()[:12]]


def steady_words(unarmed: Sequence[Output]) -> dict[str, list[str | None]]:
    """What all the runs agree on. None stands for a word that varies, and so is no evidence."""
    return {
        part: [own[0] if len(set(own)) == 1 else None for own in zip(*versions, strict=True)]
        for part in unarmed[0]
        if all(part in output for output in unarmed)
        for versions in [[output[part] for output in unarmed]]
        if len(set(map(len, versions))) == 1
    }


def find_difference(output: Output, unarmed: Sequence[Output]) -> str | None:
    for part, steady in steady_words(unarmed).items():
        words, name = output.get(part, ()), Path(part).name if part.startswith("file ") else part
        for word, usual in zip(words, steady, strict=False):
            if usual not in (None, word):
                return f"{name} has {word!r} where an unchanged run has {usual!r}"
        if len(words) != len(steady):
            return f"{name} is not as long as in an unchanged run"
    return None


def shows_result(unarmed: Sequence[Output], other_size: Output, axes: Collection[object]) -> bool:
    """Whether the output tells of the work: it changes with the size, and is more than an echo."""
    steady = steady_words(unarmed)
    if any(output.keys() - steady.keys() for output in unarmed):
        return False  # The result may be in a part that could not be compared.
    known = {word for words in other_size.values() for word in words} | set(map(str, axes))
    return any(
        word and word not in known
        for part, words in steady.items()
        if not part.startswith("inputs")
        for word in words
    )
