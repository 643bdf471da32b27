"""The errors of torch, CuPy, scipy, numpy, Python and C++, refused allocations included."""

from __future__ import annotations

import re
from fractions import Fraction

from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.cuda import read_cuda_error
from k2scale.probe.diagnose.mistakes import BAD_INDEX, LARGE_TENSOR
from k2scale.probe.diagnose.rules import (
    INT32_LIMIT,
    Diagnosis,
    counted,
    integers,
    looks_wrapped,
    phrases,
    went_negative,
)
from k2scale.probe.diagnose.stack import Stack, StackHint
from k2scale.units import format_bytes

_AMOUNT = r"(-?\d[\d,]{0,26}(?:\.\d{1,6})?) ([kmgtpe]i?b|bytes?)"
_REQUEST = phrases(
    rf"(?:allocate|allocating|allocation of|[cm]alloc(?: async)?)(?: more than)? {_AMOUNT}"
)
_NEGATIVE_BYTES = phrases(r"called with negative number:? (-?\d{1,20})?")
_CAPACITY = phrases(rf"{_AMOUNT} total capacity", rf"total capaci?ty of {_AMOUNT}")
_FREE = phrases(rf"{_AMOUNT} (?:is )?free")
_CAP = phrases(rf"{_AMOUNT} allowed", rf"limit set to: {_AMOUNT}")
_ALLOCATED = phrases(
    rf"{_AMOUNT} (?:already allocated|is allocated by PyTorch)", rf"allocated so far: {_AMOUNT}"
)
_RESERVED = phrases(rf"{_AMOUNT} reserved in total")
_UNUSED = phrases(rf"{_AMOUNT} (?:is reserved by PyTorch but unallocated|cached)")
_HELD_BY_THIS_PROCESS = phrases(rf"this process has {_AMOUNT}")
_HELD_BY_A_PROCESS = phrases(rf"Process \d+ has {_AMOUNT}")
# torch's allocator always leaves some of its blocks unused.
_FRAGMENTED_SHARE = 0.1

_ON_GPU = phrases(
    r"(?:CUDA|HIP|MPS|GPU)(?: error| backend)?:? out of memory|cudaSuccess \(2 vs",
    r"cudaErrorMemoryAllocation|hipErrorOutOfMemory|CUDA_ERROR_OUT_OF_MEMORY",
    r"(?:cuMemAlloc|cudaMalloc)(?:\(\))? failed|Failed to CUDA [cm]alloc",
    r"CU[A-Z]{3,6}_(?:STATUS_)?ALLOC(?:ATION)?_FAILED",
    r"(?:cupy|cuda|torch)[\w.]{0,20}OutOfMemoryError|\(allocated so far",
)
_ON_HOST = phrases(
    r"(?<!OutOf)MemoryError|std::bad_alloc|bad allocation|DefaultCPUAllocator|failed to malloc",
    r"(?-i:Cannot) allocate memory(?! in static TLS)",
)
# These do not say whose memory it was, though the rest of the message may.
_REFUSED = phrases(
    r"(?:can't|cannot|could not|unable to|failed to) allocate (?:\w+ )?memory(?! in static TLS)",
    r"(?:unable|failed) to (?:allocate|CUDA host alloc) -?\d",
    r"(?:not enough|insufficient|out of) (?:(?:GPU|device|host) )?memory|OOM when allocating",
    r"memory allocation (?:of \d+ bytes |still )?fail",
)
_NAMES_A_CARD = phrases(
    r"cuda|nccl|cudnn|cublas|cusparse|gpu|vram|device memory",
    r"(?-i:\bhip[A-Z]|HIP|\bcu[A-Z]|::Cu[A-Z])",
)
_NAMES_THE_HOST = phrases(
    r"\b(?:m|c|re)alloc\b|mmap|cpu|heap|(?:main|system) memory|OpenBLAS|libgomp|thread-local",
    r"for an array with|memory allocation of \d",  # numpy and Rust
)
# CUDA also allocates main memory, to pin it.
_PINNED = phrases(r"host alloc|MallocHost|AllocHost|HostRegister|(?:pinned|host) memory")
# No machine has an exbibyte, and torch prints every larger request as "more than 1EB".
_IMPOSSIBLE_BYTES = 2**60
_ITEM_BYTES = (1, 4, 8, 16)

_STDIN = r"(?:standard input|(?:/dev/)?stdin)"
# The first that matches decides.
_PLAIN_RULES = (
    (
        rules.NEGATIVE_ALLOCATION,
        phrases(
            r"larger than max_size|std::length_error|bad_array_new_length|_M_default_append",
            # pybind11 passes on a length_error as a ValueError, with only the method's name.
            r"Error: vector::(?:reserve|_M_(?:fill|range|realloc)_(?:insert|append))",
        ),
    ),
    # The caller allocates cuSPARSE's buffers, so a true shortage is the caller's own error.
    (
        rules.SPARSE_RESOURCES,
        phrases(
            r"CUSPARSE_STATUS_INSUFFICIENT_RESOURCES",
            r"insufficient resources when calling .?cusparse",
        ),
    ),
    # OpenFst calls standard input "-", or gives it no name.
    (
        rules.EMPTY_PIPE,
        phrases(
            rf"(?:bad FST header|read failed|unexpected end of file): (?:-|<unspec|{_STDIN})",
            rf"(?:error|fail\w+|not|n't|unable)(?: to)? read.{{0,60}}(?:{_STDIN}|ark[,a-z]*:-)",
            rf"{_STDIN}\W{{1,4}}(?:unexpected end of|is empty|is not a valid)",
            r"File position at start is -1",
        ),
    ),
)

_BOUND = (
    r"(?:(?:INT(?:16|32)?|SHO?RT)_MAX|MAX_(?:INT|SHORT)|2(?:\^|\*\*)(?:1[56]|3[12])"
    r"|(?:214748364[78]|429496729[56]|6553[56])\b)"
)
_INTEGER = (
    r"(?:\bu?int(?:eger)?s?\b|u?int(?:16|32|64)|(?:16|32|64)(?:-| )bits?|\bC (?:unsigned )?long"
    rf"|\bshort\b|size_t|{_BOUND})"
)
_EXCESS = (
    r"(?:overflow|wrap(?:s|ped)|too (?:large|big)|exceed|(?:not|n't|must) fit"
    r"|out of (?:bounds|range) for)"
)
_TOO_LARGE = phrases(
    r"(?:needs?|requires?) (?:an? )?(?:64(?:-| )bit|ILP64) (?:LAPACK|BLAS)",
    r"(?:size|index|count|offset|numel)(?: calculation)? overflow",
    r"canUse32BitIndexMath|can_use_32bit_indexing|larger than 4 GiB|use packed_accessor64",
    r"nnz of the result is too large|could not convert integer scalar|array is too big",
    r"Maximum allowed (?:dimension|size) exceeded|capacity overflow|array size exceeds",
)
# These may be said of any integer.
_OUT_OF_RANGE = phrases(
    rf"{_INTEGER}.{{0,30}}{_EXCESS}",
    rf"{_EXCESS}.{{0,40}}{_INTEGER}",
    rf"{_EXCESS}.{{0,100}}(?:(?:16|32)(?:-| )bit|ILP64)",
    rf"(?:than|too many|limit|max)\D{{0,30}}{_BOUND}",
    r"Overflow_?Error|(?:integer|argument) out of range|Overflow when unpacking",
    r"bad numeric conversion|attempt to \w+ with overflow",
    r"numeric_limits<\w*int\w*>::max|<=? INT(?:32)?_MAX|format requires -?\(?\d.{0,40}<=",
)
# Libraries keep their sizes in these types.
_NARROW_TYPE = phrases(_BOUND, r"int(?:16|32)|(?:16|32)(?:-| )bit|ILP64|numeric_limits")
_SUBJECT = phrases(
    r"(?<![a-z])(?:(?P<size>s?size|dim|len(?:gth|\()|shape|count|offset|nnz|numel|elements|ind[ei]"
    r"|indptr|rows|col(?:umn)?s|arcs|states|frames|array|tensor|matrix|buffer|n?bytes|too many)"
    r"|port(?!ion|able)|date|days|year|(?:from|utc)*time(?:stamp|out|delta|_t|\.)|mktime|sleep"
    r"|seed|[ug]id\b|uuid|checksum|crc|ip_?v?4)"
)
_NOT_ABOUT_SIZE = phrases(
    r"math range|result out of range|Result too large|float infinity|convert to float",
    r"to type (?:at::|c10::)?(?:B?float|half|double)|integer string conversion|(?:FLT|DBL)_MAX",
    r"recursion|stack overflow|integer -\d{1,4} out of|can't convert negative|invalid literal",
)
_SIZE_WORD = phrases(r"size|dim|length|shape|count|offset|nnz|numel|elements|indptr|negative")
# numpy checks integers only as scalars, and since 1.24 no longer names their type.
_SCALAR_OVERFLOW = phrases(
    r"overflow encountered in (?:scalar [a-z]+|u?(?:byte|short|int|long|longlong)_scalars)",
    # Rust. Its failed subtraction is mostly an unsigned 0 - 1, which says nothing of size.
    r"attempt to (?:add|multiply) with overflow",
)
_INVALID_SIZE = phrases(
    r"negative dimensions? (?:are|is) not allowed|negative (?:\w+ ){1,2}index(?::| found)",
    r"index pointer.{0,60}non-decreasing|Negative size passed",
)
_TYPE_BITS = phrases(r"(u)?(?:int(16|32)|int_max|(sho?rt)_max)|(?:(16)|32)(?:-| )bit")
# A number further past the limit than this belongs to a wider type than the message names.
_MOST_WRAPS = 2**20


def read_allocation(text: str) -> Diagnosis | None:
    negative = _NEGATIVE_BYTES.search(text)
    if negative:
        return negative_request(int(negative[1] or 0))
    on_gpu, on_host = _ON_GPU.search(text), _ON_HOST.search(text)
    if not on_gpu and not on_host:
        if not _REFUSED.search(text):
            return None
        on_gpu, on_host = _NAMES_A_CARD.search(text), _NAMES_THE_HOST.search(text)
    requested = _bytes(_REQUEST.findall(text))
    if requested is not None and not 0 <= requested < _IMPOSSIBLE_BYTES:
        return negative_request(requested)
    detail = f"it asked for {format_bytes(requested)}" if requested else ""
    pinned = _PINNED.search(text)
    if on_gpu and not pinned:
        return _on_card(text, requested, detail)
    rule = rules.HOST_MEMORY if on_host or pinned else rules.UNNAMED_MEMORY
    return Diagnosis(rule, detail, requested_bytes=requested)


def negative_request(amount: int) -> Diagnosis:
    """Read a byte count that is negative, or was until it became a size_t."""
    amount = amount - 2**64 if amount > 0 else amount
    # The smallest item that makes the count an int32 gives the lowest overshoot.
    counts = [amount // item for item in _ITEM_BYTES if -INT32_LIMIT <= amount // item < 0]
    if not counts:
        return Diagnosis(rules.NEGATIVE_ALLOCATION)
    detail = f"the request is {format_bytes(amount)} as a signed number"
    overshoot = (counts[0] + 2**32) / INT32_LIMIT
    return Diagnosis(rules.NEGATIVE_ALLOCATION, detail, limit=INT32_LIMIT, overshoot=overshoot)


def _on_card(text: str, requested: int | None, detail: str) -> Diagnosis:
    capacity = _bytes(_CAPACITY.findall(text))
    free = _bytes(_FREE.findall(text))
    allocated = _bytes(_ALLOCATED.findall(text))
    if not requested or allocated is None:
        return Diagnosis(rules.GPU_MEMORY, detail, requested_bytes=requested)
    reserved = _bytes(_RESERVED.findall(text)) or allocated + (_bytes(_UNUSED.findall(text)) or 0)
    unused = max(reserved - allocated, 0)
    cap = _bytes(_CAP.findall(text))
    if cap is not None and (free is None or cap - reserved <= free):
        left = max(cap - reserved, 0)
        detail += f", with {format_bytes(left)} free of the {format_bytes(cap)} that it is allowed"
        return Diagnosis(
            rules.GPU_MEMORY, detail, requested_bytes=requested, free_of_cap_bytes=left
        )
    if not capacity or free is None:
        return Diagnosis(rules.GPU_MEMORY, detail, requested_bytes=requested)
    # In a container torch does not know its own process, and lists it by number with any others.
    listed = _HELD_BY_A_PROCESS.findall(text)
    own = _HELD_BY_THIS_PROCESS.findall(text) or (listed if len(listed) == 1 else [])
    held = max(_bytes(own) or 0, allocated + unused)
    overshoot = (held - unused + requested) / capacity
    fragmented = free < requested <= free + unused and unused > _FRAGMENTED_SHARE * capacity
    detail += f", with {format_bytes(free)} of {format_bytes(capacity)} free"
    if fragmented:
        detail += f", and this process holds {format_bytes(unused)} that is reserved but unused"
    return Diagnosis(
        rules.GPU_MEMORY,
        detail,
        overshoot=overshoot if overshoot > 1 else None,
        requested_bytes=requested,
        had_room=requested <= free,
        held_by_others=overshoot < 1 and capacity - free - held > capacity / 2,
        fragmented=fragmented,
    )


def _bytes(matches: list[tuple[str, ...]]) -> int | None:
    """The largest of some matches of `_AMOUNT`."""
    amounts = []
    for groups in matches:
        number, unit = filter(None, groups)
        power = "bkmgtpe".index(unit[0].lower())
        amounts.append(int(Fraction(number.replace(",", "")) * 1024**power))
    return max(amounts, default=None)


def read_library_message(text: str, stack: Stack) -> Diagnosis | None:
    diagnosis = read_runtime_message(text)
    if diagnosis and diagnosis.rule.name != rules.GPU_FAILURE.name:
        return diagnosis
    return _read_numbers(text, stack) or diagnosis


def read_runtime_message(text: str) -> Diagnosis | None:
    """Read the fixed words of an allocator, of CUDA, of OpenFst or of the C++ library."""
    plain = (Diagnosis(rule) for rule, pattern in _PLAIN_RULES if pattern.search(text))
    return read_allocation(text) or next(plain, None) or read_cuda_error(text)


def _read_numbers(text: str, stack: Stack) -> Diagnosis | None:
    numbers = integers(text)
    wrapped = list(filter(looks_wrapped, numbers))
    if BAD_INDEX.search(text):
        if wrapped and max(numbers) >= LARGE_TENSOR:
            return went_negative(rules.NEGATIVE_SIZE, wrapped[0])
        return None
    if _SCALAR_OVERFLOW.search(text):
        return Diagnosis(rules.ARITHMETIC)
    if _TOO_LARGE.search(text):
        return read_too_large(text)
    if _OUT_OF_RANGE.search(text) and not _NOT_ABOUT_SIZE.search(text):
        return _read_out_of_range(text, stack)
    if wrapped and _SIZE_WORD.search(text):
        return went_negative(rules.NEGATIVE_SIZE, wrapped[0])
    if _INVALID_SIZE.search(text):
        sparse = StackHint.SPARSE in stack.hints and "dimension" in text
        return Diagnosis(rules.NEGATIVE_SIZE if sparse else rules.SUSPECT_SIZE)
    return None


def _read_out_of_range(text: str, stack: Stack) -> Diagnosis:
    """The message says best what the number is, then the line that raised it, then its type."""
    named = _SUBJECT.search(text)
    if named and not named["size"]:
        return Diagnosis(rules.EXCEPTION, other_cause="a number that is no size")
    named = named or _SUBJECT.search(stack.source)
    is_size = named["size"] if named else _NARROW_TYPE.search(text)
    return read_too_large(text) if is_size else Diagnosis(rules.UNNAMED_RANGE)


def read_too_large(text: str) -> Diagnosis:
    """Read a message about a size that does not fit its type."""
    numbers = integers(text)
    limit = _type_limit(text, numbers)
    # A message may quote the limit itself, which is then not the size.
    too_large = [number for number in numbers if limit < number < limit * _MOST_WRAPS]
    if too_large:
        return counted(rules.INTEGER_RANGE, max(too_large), limit)
    return Diagnosis(rules.INTEGER_RANGE)


def _type_limit(text: str, numbers: list[int]) -> int:
    named = _TYPE_BITS.search(text)
    if named:
        unsigned, bits, short, any_16_bits = named.groups()
        width = 16 if short else int(bits or 32)
        return 2**16 if any_16_bits else 1 << (width - (not unsigned))
    if re.search(r"int64|long|size_t", text) and max(numbers, default=0) >= 2**63:
        return 2**63
    quoted = [limit for limit in (2**32, 2**16, 2**15) if limit - 1 in numbers]
    return quoted[0] if quoted else INT32_LIMIT
