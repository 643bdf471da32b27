"""CUDA's errors: what each means, and whether the program or the machine is behind it."""

from __future__ import annotations

import re

from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.rules import Diagnosis, Rule, phrases

_OF_CUDA = phrases(
    r"CUDA(?:Runtime|Driver|_)? (?:runtime )?(?:error|failure)|cudaSuccess|CU[A-Z]{3,6}_STATUS_",
    r"(?-i:hipError|HIP error)",
)


def _error(
    rule: Rule, codes: str, names: str, words: str, meaning: str = ""
) -> tuple[re.Pattern[str], Diagnosis]:
    """k2 prints an error's code, CuPy and the driver its name, and torch its words."""
    named = names.replace(" ", "_?")
    forms = rf"cudaSuccess \((?:{codes}) vs", rf"(?:(?:cuda|hip)_?Error|_STATUS)_?(?:{named})"
    return phrases(*forms, words), Diagnosis(rule, meaning)


# In each table, the first that matches decides. The machine's faults come first: once a card has
# failed, any error may follow.
_UNMISTAKABLE = (
    _error(
        rules.CARD_FAULT,
        "214|220",
        "(?:ECC|Nvlink) Uncorrectable",
        "uncorrectable (?:ECC|NVLink) error",
        "its hardware corrupted data",
    ),
    _error(
        rules.NO_KERNELS,
        "98|200|209|218|221|222|223",
        "No Kernel Image|Invalid Device Function|Invalid Ptx|Jit Compil"
        "|Unsupported Ptx|Arch Mismatch",
        "no kernel image|NO_BINARY_FOR_GPU|invalid device function|unsupported toolchain"
        "|device kernel image is invalid|PTX JIT compil",
    ),
    _error(
        rules.NO_CUDA,
        "34|35|36|100",
        "Stub Library|Insufficient Driver|Call Requires Newer Driver",
        "without CUDA support|not compiled with CUDA|no NVIDIA driver|driver is a stub library"
        "|no CUDA(?:-capable device| GPUs)|driver version is insufficient|driver .{,20}too old"
        "|not supported in the installed CUDA driver",
    ),
    _error(rules.CARD_TAKEN, "46|216", "Devices? Unavailable", "busy or unavailable"),
    _error(
        rules.ILLEGAL_ACCESS,
        "700",
        "Illegal Address",
        "illegal (?:memory access|address)|Memory access fault by GPU",
    ),
    _error(
        rules.ILLEGAL_ACCESS,
        "716",
        "Misaligned Address",
        "misaligned address",
        "an address was no multiple of its item's size, as after a wrong index or offset",
    ),
    _error(
        rules.ILLEGAL_ACCESS,
        "717",
        "Invalid Address Space",
        "global/shared address space",
        "an address lay in the wrong kind of memory, as after a wrong index or offset",
    ),
    _error(
        rules.ILLEGAL_ACCESS,
        "719",
        "Launch Fail",
        "launch failure|LAUNCH_FAILED",
        "that is the usual cause of a launch failure, of which CUDA says no more",
    ),
    # torch ends every CUDA error with a hint about "device-side assertions".
    _error(rules.DEVICE_ASSERT, "710", "Assert", "device-side assert trig"),
    _error(
        rules.LAUNCH_REFUSED,
        "9|720",
        "Invalid Configuration|Cooperative Launch Too Large",
        "invalid configuration arg|too many blocks in cooperative",
    ),
)
# Others use these words too, so they count only in a message of CUDA's.
_IN_A_MESSAGE_OF_CUDA = (
    _error(
        rules.CARD_FAULT,
        "49|102|103|127|304|80[2-9]|810",
        "System (?:Not Ready|Driver Mismatch)|Compat Not Supported|Device Not Licensed|Mps"
        "|Operating System|Startup Failure|Incompatible Driver|Software Validity",
        "system not yet initialized|unsupported display driver|forward compatibility was"
        r"|Grid license|\bMPS (?:client|server)|OS call failed|startup failure|incompatible driver"
        "|integrity checks failed",
        "the driver is broken, or does not fit this CUDA",
    ),
    _error(
        rules.NO_CUDA,
        "101",
        "(?:No|Invalid) Device\\b",
        "invalid device ordinal",
        "it has no such card",
    ),
    _error(
        rules.NO_KERNELS,
        "500",
        "Symbol Not Found|Invalid (?:Kernel )?Image",
        "named symbol not found",
    ),
    _error(
        rules.ILLEGAL_INSTRUCTION,
        "714|715|718",
        "Illegal Instruction|Invalid Pc|Hardware Stack",
        "illegal instruction|invalid program counter|hardware stack error",
    ),
    _error(
        rules.GPU_FAILURE,
        "1",
        "Invalid Value",
        "invalid argument",
        "an argument was out of range, such as a negative size or a grid that cannot be launched",
    ),
    _error(
        rules.GPU_FAILURE,
        "701",
        "Launch Out Of Resources",
        "too many resources requested",
        "a kernel asked for more threads or registers than a block may have",
    ),
    _error(
        rules.GPU_FAILURE,
        "201|400|709",
        "Invalid (?:Resource )?Handle|Invalid Context|Context Is Destroyed|Device Uninitialized",
        "invalid resource handle|invalid device context|context is destroyed",
        "a stream, an event or a context was gone, or belonged to another card",
    ),
    _error(
        rules.UNCLEAR_GPU_FAILURE,
        "702",
        "Launch Timeout",
        "launch timed out",
        "a kernel ran longer than the driver allows on a card that drives a display",
    ),
    _error(
        rules.UNCLEAR_GPU_FAILURE,
        "3|4",
        "Initialization Error|Not Initialized|Cudart Unloading|Deinitialized",
        "initialization error|driver shutting down",
        "CUDA or its library could not start or had stopped, as after a fork or on a full card",
    ),
    _error(
        rules.UNCLEAR_GPU_FAILURE,
        "800|801",
        "(?<!STATUS)(?<!STATUS_)Not (?:Permitted|Supported)",
        "operation not (?:permitted|supported)",
        "this card or its driver does not offer the call",
    ),
    _error(
        rules.UNCLEAR_GPU_FAILURE,
        "226|911|999",
        "Unknown|Contained|External Device",
        "unknown error|or a hardware error|external entity",
        "the driver gives no cause, and the machine may be at fault",
    ),
)


def read_cuda_error(text: str) -> Diagnosis | None:
    is_of_cuda = _OF_CUDA.search(text)
    errors = _UNMISTAKABLE + (_IN_A_MESSAGE_OF_CUDA if is_of_cuda else ())
    unlisted = Diagnosis(rules.GPU_FAILURE) if is_of_cuda else None
    return next((diagnosis for pattern, diagnosis in errors if pattern.search(text)), unlisted)
