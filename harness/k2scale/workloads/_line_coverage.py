"""Notes which lines of a reproducer run: its set-up at the given size, and all of it when small."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any


def setup(
    size: int,
    device: str,
    script: str = "",
    options: str = "{}",
    small: int = 1,
    check: bool = False,
) -> None:
    lines: set[int] = set()

    def note(frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            lines.add(frame.f_lineno)
        return note if frame.f_code.co_filename == script else None

    module = sys.modules["reproducer"] = ModuleType("reproducer")
    settings = json.loads(options)
    sys.settrace(note)
    try:
        exec(compile(Path(script).read_text(), script, "exec", dont_inherit=True), vars(module))
        for each in (size, max(small, size - 1)):
            module.setup(each, device, **settings)
        inputs = module.setup(small, device, **settings)
        result = module.run(inputs)
        if check:
            module.check(inputs, result)
    finally:
        sys.settrace(None)
    Path(script).with_suffix(".json").write_text(json.dumps(sorted(lines)))


def run(inputs: None) -> None:
    """All the work is set-up, as none of it is to be measured."""
