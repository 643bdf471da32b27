"""Answers the runner's questions about a workload, so that the host never imports one."""

from __future__ import annotations

from typing import Any

from k2scale.worker.channel import Channel
from k2scale.worker.workload import Workload

CONSTANTS = ("UNIT", "UNITS", "VERSION", "SMALLEST", "CHOICES", "DEVICES")
FUNCTIONS = ("setup", "run", "check", "counts", "observed", "stages", "check_options")


def answer_questions(channel: Channel, workload: Workload, question: dict[str, Any]) -> None:
    workload.load()
    while question.get("ask"):
        channel.send("answer", value=_answer(workload, question))
        question = channel.receive()


def _answer(workload: Workload, question: dict[str, Any]) -> Any:
    if question["ask"] == "counts":
        return workload.counts(question["size"], question["options"])
    if question["ask"] == "stages":
        return workload.stages(question["size"], question["options"])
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
