"""Evidence that an error has a cause other than size. Without any, its cause is unknown."""

from __future__ import annotations

from k2scale.probe.diagnose.rules import SMALL, Diagnosis, Rule, integers, phrases

# Below this, no product of two of a tensor's own indexes is likely to have wrapped.
LARGE_TENSOR = 2**24
BAD_INDEX = phrases(r"(?:index|indices).{0,40}out of (?:bounds|range)")

_SUBJECTS = {
    "a file": phrases(
        r"(?:FileNotFound|FileExists|Permission|IsADirectory|NotADirectory|Unicode\w+)Error",
        r"No such file|Permission denied|No space left|quota exceeded|Read-only file system",
        r"section missing|invalid load key|(?:bad|invalid) (?:FST |file )?(?:header|magic)",
        r"error reading FST header",
    ),
    "the network": phrases(
        r"Address already in use|Connection refused|Name or service not known|HTTPError|URLError"
    ),
    "a name or a call in the program": phrases(
        r"(?:Attribute|Name|UnboundLocal|Syntax|Indentation)Error|KeyError: ['\"]",
        r"values to unpack|unrecognized arguments|key\(s\) in state_dict|inappropriately modified",
    ),
    "a device": phrases(
        r"Contexts are not compatible|IsCompatible\(|on the same device|invalid device ordinal",
        r"(?:Get)?DeviceType\(\) ==|\.is_(?:cpu|cuda)\(\)",
    ),
    "a type": phrases(
        r"(?:expected|to have) (?:scalar type|dtype|object of)",
        r"dtype(?:\(\))? ==|scalar_type\(\) ==",
        r"not implemented for '|invalid literal|could not convert string|is_contiguous",
    ),
    "a floating-point value": phrases(
        r"math (?:range|domain)|float infinity|to type (?:at::|c10::)?(?:B?float|half|double)",
        r"\bnan\b|(?:FLT|DBL)_MAX|grad_scale is too small|\( -?(?:\d+\.\d+|inf) vs",
    ),
    "the form of a graph": phrases(
        r"Check failed:? [\w.>-]*(?:label|symbol)[\w.]* [<>=!]",
        r"(?:be|not|is) (?:arc|top)(?:_|-| )sorted|kFsaProperties(?:Arc|Top)Sorted|in sorted order",
    ),
}
# A count that wrapped can cause these too, so they are evidence only where every number is small.
_WHEN_SMALL = {
    "an index into a small array": phrases(
        rf"{BAD_INDEX.pattern}.{{0,40}}size \d",
        r"_M_range_check|srcIndex < src",
        r"Check failed:? \w+ < [\w.>-]*(?:dim|size)\w*(?:\(\))? \( \d",
    ),
    "shapes that do not match": phrases(
        r"must match the size|size mismatch|shapes cannot be multiplied|could not be broadcast",
        r"is invalid for input of size|Sizes of tensors must match|Dimension out of range",
    ),
    "an argument": phrases(r"TypeError|ValueError: \w+ (?:must|should) be (?:an?|one of) "),
}


def read_other_cause(rule: Rule, text: str) -> Diagnosis:
    """The diagnosis of a check or an exception that no rule about size knows."""
    subjects = dict(_SUBJECTS)
    if all(-SMALL < number < LARGE_TENSOR for number in integers(text)):
        subjects.update(_WHEN_SMALL)
    subject = next((name for name, pattern in subjects.items() if pattern.search(text)), None)
    return Diagnosis(rule, other_cause=subject)
