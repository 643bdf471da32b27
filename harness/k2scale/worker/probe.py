"""One probe, as its own process sees it. Each phase is announced first, as it may not end."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from k2scale.worker import meter, reads
from k2scale.worker.channel import Channel
from k2scale.worker.workload import Workload

if TYPE_CHECKING:
    from k2scale.worker.gpu import Card


def run_probe(channel: Channel, workload: Workload, command: dict[str, Any]) -> None:
    if command["capture"]:
        capture = Path(command["capture"])
        command["capture"] = (
            f"{workload.protect_files(command['options'], capture.parent)}/{capture.name}"
        )
    else:
        workload.protect_files(command["options"], None)
    if command.get("synchronize"):
        # CUDA and k2 read these when they first use the card, which no fork has done yet.
        os.environ.update(CUDA_LAUNCH_BLOCKING="1", K2_SYNC_KERNELS="1")
        channel.send("synchronized")
    workload.load()
    if command["capture"]:
        workload.warm_up(command["smallest"], command["options"])
    card = None
    if command["device"] != "cpu":
        from k2scale.worker.gpu import Card
        from k2scale.worker.nvidia import borrow_pynvml

        borrow_pynvml(command["pynvml"])
        card = Card(command["device"], command["gpu_memory_bytes"])
    try:
        _run_phases(channel, workload, command, card)
    finally:
        reads.note_shared_libraries()
        if card:
            channel.send("gpu", facts=card.facts())


def _run_phases(
    channel: Channel, workload: Workload, command: dict[str, Any], card: Card | None
) -> None:
    size, device, options = command["size"], command["device"], command["options"]
    module = workload.module

    channel.send("phase", name="setup", sampled=not meter.reset_peak())
    expected = workload.counts(size, options)
    channel.send("expected", counts=expected)
    if card:
        tiny = getattr(module, "WARM_UP_SIZE", command["smallest"])
        card.warm_up(lambda: module.run(workload.call("setup", options, tiny, device)))
    with contextlib.ExitStack() as stack:
        inputs_reading = _measure(stack, channel, "setup")
        inputs = workload.call("setup", options, size, device)
    if inputs_reading.resident_bytes > command["memory_bytes"]:
        return

    reads.note_shared_libraries()
    channel.send("phase", name="run")
    meter.step_listeners.append(lambda fields: channel.send("step", step=fields))
    with contextlib.ExitStack() as stack:
        if command["capture"]:
            _capture(stack, Path(command["capture"]), card)
        if command.get("lists_python"):
            _list_python_files(stack, channel)
        reading = _measure(stack, channel, "run")
        if card:
            stack.enter_context(card.measure())
        result = module.run(inputs)
    channel.send("finished", seconds=card.seconds if card else reading.seconds)
    if card:
        # Now as well as at the end: checking the result may use more of the card, or crash.
        channel.send("gpu", facts=card.facts())
    if reading.resident_bytes > command["memory_bytes"]:
        return

    if not command["check"]:
        channel.send("phase", name="done")
        return

    # What the operation freed must not count against the check.
    meter.reset_peak()
    check_result(channel, workload, inputs, result, expected)


def check_result(
    channel: Channel, workload: Workload, inputs: Any, result: Any, expected: dict[str, int]
) -> None:
    channel.send("phase", name="check")
    observed = workload.observed(result)
    channel.send("observed", counts=observed)
    # Before the check, which may run out of memory.
    _compare_counts(observed, expected)
    workload.check(inputs, result)
    channel.send("phase", name="done", checked=workload.has("check"))


def _compare_counts(observed: dict[str, int], expected: dict[str, int]) -> None:
    for name, count in observed.items():
        if count != expected.get(name, count):
            raise AssertionError(f"The result has {count:,} {name}, not {expected[name]:,}.")


def _measure(stack: contextlib.ExitStack, channel: Channel, phase: str) -> meter.ResourceUse:
    """Measure until `stack` closes, and report the reading even if the phase raises."""
    ending = stack.enter_context(contextlib.ExitStack())
    reading = stack.enter_context(
        meter.measure(lambda start: channel.send("baseline", phase=phase, bytes=start))
    )
    ending.callback(channel.send, "reading", phase=phase, reading=vars(reading))
    return reading


def _list_python_files(stack: contextlib.ExitStack, channel: Channel) -> None:
    """Report the files whose functions are called until `stack` closes."""
    files: set[str] = set()
    stack.callback(lambda: channel.send("python_files", files=sorted(files)))
    stack.callback(sys.setprofile, None)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))


def _capture(stack: contextlib.ExitStack, path: Path, card: Card | None) -> None:
    from k2scale.worker.capture import capture

    if card:
        stack.enter_context(card.snapshot(path.with_name(f"{path.name}.cuda.pickle")))
    stack.enter_context(capture(path))
