"""One-line reports from outside the program: kernel, scheduler, launcher, shell and compiler."""

from __future__ import annotations

import errno
import os
import re

from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.lines import has_keyword
from k2scale.probe.diagnose.rules import Diagnosis
from k2scale.units import KIB, format_bytes

_STATUS = (
    r"(?:[Ee]xit(?:ed)?(?: with)?(?: exit)?[ _]?(?:[Cc]ode|status)|return ?code|Exited|\] Error)"
)
_SIGNAL = r"(?:(?:with|by|on|due to|received) ?signal:? ?|Signal |Signals\.)"


def _status(*numbers: int) -> str:
    """Death by one of some signals, as a shell or a launcher numbers it."""
    codes = "|".join(f"-{number}|{128 + number}" for number in numbers)
    signals = "|".join(map(str, numbers))
    return rf"{_STATUS}\"?[ :=(]{{1,12}}(?:{codes})\b|{_SIGNAL}(?:{signals})\b"


def _shell(words: str) -> str:
    """A shell's report of a death: alone, after a prefix or a progress bar, or with its command."""
    return (
        rf"(?:^\s*|[\]|>)]:?\s?|\d[:Z]? |task \S{{1,20}} )(?:{words})"
        r"(?:: \d+)?(?: \(core dumped\))?\s*$"
        rf"|(?:\d|[+-]) +(?:{words})(?:\s{{2}}|\t| \(core)|line \d+: +\d+ (?:{words})"
        rf"|(?:zsh:|^ +\+? *\d+) (?i:{words})\b"
    )


# The C library's translations of "Segmentation fault", with the shell's of "(core dumped)".
_SEGFAULT = (
    r"(?:段错误|(?:程式)?記憶體區段錯誤|Speicherzugriffsfehler|Erreur de segmentation"
    r"|Violación de segmento|Errore di segmentazione|Falha de segmentação|Ошибка сегментирования)"
    r"(?: *[(（][^)）]+[)）])?"
)
# `run.sh: line 3: PID <words> command`, in any language. Bash pads the words with spaces.
_ANY_DEATH = (
    r"(?:\b(?:ba)?sh|_script)\s?[:：][^\d:：]{1,12}\d+[^\d:：]{0,8}[:：] *\d+ "
    r"[^\W\d][^\d:]{1,40}(?:  |[)）] ?)\S"
)
_PATTERNS = (
    (
        rules.COMPILER,
        r"internal compiler error|program cc1|\bcc1(?:plus)?: (?:out of|error|fatal)"
        r"|nvcc (?:fatal|error)|virtual memory exhausted|collect2: (?:fatal )?error"
        r"|\.(?:cuh?|cc|cpp|c|h|hpp)(?::\d+(?::\d+)?|\(\d+\)): (?:fatal )?error\b",
    ),
    (
        rules.KERNEL_OOM,
        r"[Oo]ut of memory[^:]{0,40}: Kill(?:ed)? process|invoked oom-killer|oom-kill:constraint"
        r"|Killed process \d+.{0,60}total-vm|oom_reaper: reaped|killed by the OOM killer"
        r"|result 'oom-kill'",
    ),
    (
        rules.JOB_OOM,
        r"Detected \d+ oom.kill|tasks? \S+: Out Of Memory|(?<![\w'\"])OUT_OF_ME(?:MORY\b|\+)"
        r"|[Ee]xceeded (?:job |step |virtual )?memory limit|TERM_MEMLIMIT|job killed: v?mem"
        r"|OOMKilled(?!\"?[:=] ?[Ff]alse)|cgroup out-of-memory handler",
    ),
    (rules.TIME_LIMIT, r"DUE TO TIME LIMIT|TERM_RUNLIMIT|job killed: walltime"),
    (rules.STOPPED, r"\*\*\* (?:JOB|STEP) .{0,80}CANCELLED"),
    (
        rules.KILLED,
        rf"{_shell('Killed|已杀死')}|{_status(9)}|{_SIGNAL}SIGKILL|killed ?by ?signal: ?Killed",
    ),
    (
        rules.MEMORY_FAULT,
        rf"Segmentation fault|{_shell('Segmentation fault|Bus error')}|{_status(7, 11)}"
        rf"|{_shell(_SEGFAULT)}|general protection(?: fault)? ip"
        rf"|{_SIGNAL}SIG(?:SEGV|BUS)|signal: Bus error|segfault at |double free or corruption"
        r"|(?:free|malloc|realloc|munmap_chunk)\(\): (?:invalid|corrupted)|corrupted size vs"
        r"|(?:buffer overflow|stack smashing) detected|Sanitizer: (?:SEGV|\S+-overflow)",
    ),
    (rules.ILLEGAL_ACCESS, r"NVRM: Xid.*(?:MMU Fault|Out Of Range Address|Misaligned Address)"),
    (rules.BEAM_REDUCED, r"Num-(?:arcs|states) -?\d+ exceeds limit"),
    (
        rules.DIED,
        rf"{_shell('Aborted|Abort trap|Terminated|Illegal instruction|Floating point exception')}"
        rf"|{_SIGNAL}SIG[A-Z]+|Fatal Python error: Aborted|{_STATUS}\"?[ :=(]{{1,12}}-?[1-9]"
        rf"|{_ANY_DEATH}",
    ),
)
_RULES = tuple((rule, re.compile(pattern)) for rule, pattern in _PATTERNS)
_FRAME = re.compile(r"\s*(?:File \".*line \d|#\d+ +0x|at \S+ ?\(.*:\d+\)$|goroutine \d+ \[)")
_CAPITALS = re.compile(r"\bE[A-Z]{4,}\b")
_ERRNO_NAMES = frozenset(errno.errorcode.values())
_ERRNO_TEXTS = tuple(f": {os.strerror(number)}" for number in errno.errorcode)
_FAILED_STATUS = re.compile(
    r"(?i)\b(?:(?:stack.?|back)trace\W*$|traceback \(|so[.\d]*\(.*\+0x|errno\W{0,3}[1-9]|NVRM: Xid"
    r"|(?:status|state|result)\W{1,4}(?:fail|error|abort)|non-?zero (?:exit|return|status)"
    r"|(?:(?:exit|return(?:ed)?|error).?(?:code|status|value)|rc)\W{1,4}[1-9]|status[ :=]+-[1-9])"
)
_FAILURE_WORD = re.compile(
    r"(?i:\b(?<!\b0 )(?<!\bno )(?<!without )"
    r"(?:fail(?:ed|ure)|fatal|panic(?:ked)?|aborting|illegal value|(?:unhandled|uncaught) exception"
    r"|error(?=:|\]| in | while ))\b(?!\W{0,3}(?:0\b|\d+\.\d|false|none)))"
    r"|\bERROR\b|\w(?:Exception|Error):|(?:^|[:\]]) *(?i:out of memory)|^[EF]\d{4} "
    r"|unexpected end of (?:file|input)|larger than [A-Z\d]+_MAX"
)
# A constant from a library's list of errors, such as hipErrorNoDevice or CL_INVALID_VALUE.
_ERROR_CODE = re.compile(
    r"\b[a-z]+(?:[A-Z][a-z]+)*Error(?!NotReady|String|Name)[A-Z]\w+"
    r"|\b(?:[A-Z\d]+_)+(?:ERR(?:OR)?_[A-Z]|FAILED\b|FAILURE\b|INVALID_|OUT_OF_)\w*(?!\w*=)"
    r"|\bCU[A-Z]{3,6}_STATUS_(?!SUCCESS)"
)
# Ordinary lines say these too, so no cause is concluded from them.
_TROUBLE_WORD = re.compile(
    r"(?i)\b(?<!\b0 )(?<!\bno )(?<!without )"
    r"(?:error(?! rate)|exception|abort(?:ed)?|crash(?:ed)?|died|segfault|dumped"
    r"|sig(?:segv|abrt|bus)|assert(?:ion)?|overflow(?:ed)?|illegal|invalid|corrupt(?:ed|ion)?"
    r"|timed out|exhausted|out of (?:memory|range|bounds)|cannot|can't|could(?: not|n't)|unable to"
    r"|too (?:large|big|many)|exceed(?:s(?! limit)|ed)|nan|(?<=\) )returned -?[1-9]\d*)"
    r"\b(?!\W{0,3}(?:0\b|\d+\.\d|false|none))"
)
# Failures that the program has itself judged harmless, and the text of what was spoken.
# NCCL reports its errors as warnings.
_NO_ALARM = re.compile(
    r"\b(?:DEBUG|INFO|(?<!NCCL )WARN(?:ING)?|ref|hyp)\b|[Ww]arning|^\[[IWD]\] |^V?LOG\b"
)
_RESIDENT = re.compile(r"anon-rss:([1-9]\d{0,15})kB")


def read_system_line(text: str) -> Diagnosis | None:
    for rule, pattern in _RULES:
        if pattern.search(text):
            held = _RESIDENT.search(text)
            return Diagnosis(rule, f"it held {format_bytes(int(held[1]) * KIB)}" if held else "")
    return None


def reports_failure(text: str) -> bool:
    """Whether a line says in so many words that something failed."""
    if _FAILED_STATUS.search(text) or _ERROR_CODE.search(text):
        return True
    return bool(_FAILURE_WORD.search(text) and not _NO_ALARM.search(text))


def suggests_failure(text: str) -> bool:
    """Whether a line is worth quoting from a log in which no rule found anything."""
    has_errno = _ERRNO_NAMES.intersection(_CAPITALS.findall(text))
    if has_errno or text.rstrip(". ").endswith(_ERRNO_TEXTS) or _FRAME.match(text):
        return True
    if not has_keyword(text):
        return False
    return reports_failure(text) or bool(_TROUBLE_WORD.search(text) and not _NO_ALARM.search(text))
