"""From the way a probe ended to its outcome."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.failures import LoggedFailure, drop_handled, find_failures
from k2scale.probe.diagnose.libraries import read_too_large
from k2scale.probe.diagnose.lines import plain_lines
from k2scale.probe.diagnose.messages import Form
from k2scale.probe.diagnose.rules import Diagnosis, phrases, went_negative
from k2scale.probe.diagnose.stack import read_frame
from k2scale.records import Evidence, KillReason, Outcome, Phase, Probe
from k2scale.units import format_bytes

_KILLS = {
    KillReason.MEMORY: (Outcome.OOM, "over-budget", "It passed its memory budget and was stopped."),
    KillReason.KERNEL_OOM: (Outcome.OOM, rules.KERNEL_OOM.name, rules.KERNEL_OOM.summary),
    KillReason.DEADLINE: (Outcome.TIMEOUT, "deadline", "It passed its deadline and was stopped."),
}
_MEMORY_KILLS = (KillReason.MEMORY, KillReason.KERNEL_OOM)
_RULE_OF_BASE_CLASS = {
    "MemoryError": rules.HOST_MEMORY,
    "OverflowError": rules.INTEGER_RANGE,
    "ImportError": rules.IMPORT_FAILED,
    "NotImplementedError": rules.NOT_IMPLEMENTED,
}
_NEGATIVE_ARRAY = phrases(r"Array[12]<.*::Init\(.*Check failed: size >= 0 \((-\d{1,5}) vs")
# A desktop or an idle context always holds a little of a card.
_USABLE_SHARE = 0.9
_LONGEST_SUMMARY = 300


@dataclass(frozen=True)
class Ending:
    """The facts about a probe that did not simply succeed."""

    exit_status: int | None = None
    signal: str | None = None
    kill_reason: KillReason | None = None
    phase: Phase = Phase.RUN
    exception: str | None = None
    """The formatted traceback."""
    exception_types: tuple[str, ...] = ()
    """The names of the exception's class and of its bases."""
    stdout: str = ""
    stderr: str = ""
    over_budget: bool = False
    gpu: dict[str, Any] = field(default_factory=dict)
    """Empty where the process died before it could read the card."""
    gpu_budget_bytes: int | None = None
    synchronized: bool = False


def diagnose(ending: Ending) -> tuple[Outcome, Evidence]:
    """Decide the outcome. Each step outranks those below it."""
    raised = _raised(ending)
    wrong = ending.phase is Phase.CHECK and "AssertionError" in ending.exception_types
    failures = _printed(ending) + ([] if wrong else list(drop_handled(raised))[-1:])

    overflows = _with_outcome(failures, Outcome.OVERFLOW)
    if overflows:
        return _with_launcher(overflows[0], ending)
    if ending.kill_reason and not (
        ending.over_budget and ending.kill_reason is KillReason.DEADLINE
    ):
        outcome, rule, summary = _KILLS[ending.kill_reason]
        return outcome, Evidence(summary, rule)
    if ending.over_budget:
        return Outcome.OOM, Evidence("Its peak passed the memory budget.", "over-budget")
    for failure in _with_outcome(failures, Outcome.OOM):
        return _outcome_of(_name_the_budget(_blame_other_processes(failure, ending.gpu), ending))
    for failure in _with_outcome(failures, Outcome.UNSUPPORTED):
        return _outcome_of(failure, quoted=True)
    for failure in failures:
        if failure.diagnosis.rule in (*rules.CUDA_ERRORS, rules.UNCLEAR_GPU_FAILURE):
            return _with_launcher(failure, ending)
    return _without_size_evidence(ending, failures, raised[-1].line if raised else None, wrong)


def _printed(ending: Ending) -> list[LoggedFailure]:
    """The failures in the output, without what a workload may print and survive."""
    # k2 raises RuntimeError after a check; under any other exception the check was survived.
    fatal_check = not ending.exception or "RuntimeError" in ending.exception_types
    died = not ending.exception and ending.signal != "SIGKILL"
    out_of_memory = ending.over_budget or ending.kill_reason in _MEMORY_KILLS
    kept = []
    for output in (ending.stdout, ending.stderr):
        for printed in find_failures(plain_lines(output)):
            failure = _in_a_probe(printed, ending.exception or "")
            overflow = failure.diagnosis.rule.cause is rules.Cause.OVERFLOW
            if failure.form is Form.CHECK:
                counts = overflow or fatal_check
            elif failure.form is Form.ABORT:
                counts = overflow or died
            else:
                counts = overflow and not ending.exception and not out_of_memory
            if counts:
                kept.append(failure)
    return kept


def _in_a_probe(failure: LoggedFailure, traceback: str) -> LoggedFailure:
    """Add what the printed line cannot tell: its traceback, and that the inputs were sound."""
    if failure.diagnosis.rule is rules.UNNAMED_RANGE:
        return replace(failure, diagnosis=read_too_large(failure.line))
    # In a log, an array of -1 elements is likelier a slip. Here it is one of 2^32 - 1.
    array = _NEGATIVE_ARRAY.search(failure.line)
    if array or failure.diagnosis.rule is rules.NEGATIVE_SIZE:
        if (failure.stack | read_frame(traceback)).in_shortest_path:
            return replace(failure, diagnosis=Diagnosis(rules.UNINITIALISED_SIZE))
        if array:
            return replace(failure, diagnosis=went_negative(rules.NEGATIVE_SIZE, int(array[1])))
    return failure


def _raised(ending: Ending) -> list[LoggedFailure]:
    """The exceptions of the traceback, the last of which ended the probe."""
    text = ending.exception or ""
    found = [
        failure for failure in find_failures(plain_lines(text)) if failure.form is not Form.SYSTEM
    ]
    if not found:
        found = list(find_failures(plain_lines(f"UnnamedError: {text}"))) if text else []
        found = [replace(failure, line=text.strip().splitlines()[-1]) for failure in found[:1]]
    if found and found[-1].diagnosis.rule is rules.EXCEPTION:
        for name, rule in _RULE_OF_BASE_CLASS.items():
            # The rules have already judged an exception of the base class itself.
            if name in ending.exception_types and f"{name}:" not in found[-1].line:
                found[-1] = replace(found[-1], diagnosis=Diagnosis(rule))
    return [_in_a_probe(failure, text) for failure in found]


def _with_outcome(failures: list[LoggedFailure], outcome: Outcome) -> list[LoggedFailure]:
    # A report of a SIGKILL is no evidence: a probe's own kills are in `kill_reason`.
    return [
        failure
        for failure in failures
        if failure.diagnosis.rule.outcome is outcome and failure.diagnosis.rule is not rules.KILLED
    ]


def _blame_other_processes(failure: LoggedFailure, gpu: dict[str, Any]) -> LoggedFailure:
    total, foreign = gpu.get("total_bytes"), gpu.get("foreign_bytes")
    if failure.diagnosis.rule is not rules.GPU_MEMORY or not total or not foreign:
        return failure
    budget = min(gpu.get("budget_bytes") or total, total)
    would_fit = (failure.diagnosis.requested_bytes or 0) <= budget
    if not would_fit or total - foreign >= _USABLE_SHARE * budget:
        return failure
    detail = f"it holds {format_bytes(foreign)} of {format_bytes(total)}"
    return replace(failure, diagnosis=Diagnosis(rules.CARD_TAKEN, detail))


def _name_the_budget(failure: LoggedFailure, ending: Ending) -> LoggedFailure:
    """The library knows only its own cap: the budget less the context and the other pools."""
    diagnosis, budget = failure.diagnosis, ending.gpu_budget_bytes
    if diagnosis.rule is not rules.GPU_MEMORY or not budget:
        return failure
    free, asked = diagnosis.free_of_cap_bytes, diagnosis.requested_bytes
    if free is None:
        held = ending.gpu.get("process_bytes") or ending.gpu.get("held_bytes")
        if held is None or (asked or 0) <= budget - held:
            return failure
        free = max(0, budget - held)
    detail = f"it asked for {format_bytes(asked)}, with" if asked else "there was"
    detail += f" {format_bytes(free)} free of the budget of {format_bytes(budget)}"
    return replace(failure, diagnosis=replace(diagnosis, detail=detail))


def _outcome_of(failure: LoggedFailure, quoted: bool = False) -> tuple[Outcome, Evidence]:
    diagnosis = failure.diagnosis
    outcome = diagnosis.rule.outcome
    summary = _quoting(diagnosis.summary[:-1], failure.line) if quoted else diagnosis.summary
    overshoot = diagnosis.overshoot if outcome is Outcome.OVERFLOW else None
    return outcome, Evidence(summary, diagnosis.rule.name, failure.line, diagnosis.size, overshoot)


def _with_launcher(failure: LoggedFailure, ending: Ending) -> tuple[Outcome, Evidence]:
    """Unless each kernel is waited for, its error surfaces in any later call."""
    is_unlisted = failure.diagnosis == Diagnosis(rules.GPU_FAILURE)
    outcome, evidence = _outcome_of(failure, quoted=is_unlisted)
    function = failure.stack.checked_in
    if not ending.synchronized or not function:
        return outcome, evidence
    summary = f"{evidence.summary} With each kernel waited for, it fails in {function}."
    return outcome, replace(evidence, summary=summary, launched_by=function)


def is_cuda_error(probe: Probe) -> bool:
    """Whether the operation ended in a CUDA error that is its own doing."""
    outcomes = {rule.name: rule.outcome for rule in rules.CUDA_ERRORS}
    return probe.operation_ran and outcomes.get(probe.evidence.rule or "") is probe.outcome


def diagnose_again(probe: Probe) -> Probe:
    """A stored failure on a card, by today's rules. Those of 04cf377 misread most CUDA errors."""
    evidence = probe.evidence
    is_unexplained = probe.outcome in (Outcome.ERROR, Outcome.CRASH) and not probe.synchronized
    if probe.conditions.device == "cpu" or not (
        is_unexplained and evidence.exception and evidence.line
    ):
        return probe
    # The stored output is shortened, and only that line is sure to be whole.
    raised = Ending(phase=probe.phase, exception=evidence.line, exception_types=("RuntimeError",))
    unknown = rules.EXCEPTION.name, rules.FAILED_CHECK.name, rules.UNREAD_CHECK.name
    if diagnose(raised)[1].rule in unknown:
        return probe
    outcome, read = diagnose(replace(raised, stdout=evidence.stdout))
    evidence = replace(evidence, summary=read.summary, rule=read.rule, line=read.line)
    return replace(probe, outcome=outcome, evidence=evidence)


def _without_size_evidence(
    ending: Ending, failures: list[LoggedFailure], raised: str | None, wrong: bool
) -> tuple[Outcome, Evidence]:
    checks = [failure for failure in failures if failure.form is Form.CHECK]
    if raised is None:
        if ending.signal:
            summary, rule = f"It died of {ending.signal}.", "signal"
        else:
            exited = f"It exited with status {ending.exit_status} before it had finished"
            summary = _quoting(exited, ending.stderr.strip().rpartition("\n")[2])
            rule = "early-exit"
        return Outcome.CRASH, Evidence(summary, rule, failures[0].line if failures else None)
    if checks and not wrong:
        return _outcome_of(checks[0], quoted=True)
    if wrong:
        summary = _quoting("The result is wrong", raised.partition("AssertionError")[2].strip(": "))
        return Outcome.WRONG, Evidence(summary, "wrong-result", raised)
    summary = _quoting("It raised an exception", raised)
    if "ScriptExit" in ending.exception_types:
        raised = " ".join((ending.exception or "").rpartition("ScriptExit: ")[2].split())
        last_words = (ending.stderr.strip() or ending.stdout.strip()).rpartition("\n")[2]
        if raised.startswith("status ") and last_words:
            summary, raised = _quoting(f"It exited with {raised}", last_words), last_words
        else:
            summary = _quoting("It exited", raised)
    return Outcome.ERROR, Evidence(summary, rules.EXCEPTION.name, raised)


def _quoting(sentence: str, line: str) -> str:
    quote = line[max(line.find("Check failed"), 0) :][:_LONGEST_SUMMARY].rstrip(". ")
    return f"{sentence}: {quote.rstrip('.')}." if quote else f"{sentence}."
