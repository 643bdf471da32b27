"""A workload for each function of kernels.c, with the truth about it."""

import subprocess
from pathlib import Path

INT32, UINT32 = 3_579_140, 7_158_279  # where 600n passes the end of each

# For each: what `run` returns, its right value, and the first size that does not give that.
HARMFUL = {
    "offset": ("lib.offset(n)", "600 * n", INT32),
    "shifted": ("lib.shifted(n)", "n << 9", 2**22),
    "from_double": ("lib.from_double(n)", "600 * n", INT32),
    "unsigned_area": ("lib.unsigned_area(n)", "600 * n", UINT32),
    "debt": ("lib.debt(n)", "-600 * n", INT32),
    "epoch": ("lib.epoch(n)", "1_900_000_000 + 6 * n", 41_247_275),
    "mean": ("lib.mean(n)", "300 * n", INT32),
    "short_count": ("lib.short_count(n)", "n", 2**15),
    "ushort_id": ("lib.ushort_id(n)", "n", 2**16),
    "large_path": ("lib.large_path(n)", "600 * n", INT32),
    "late_path": ("lib.late_path(n)", "600 * n", 5_000_001),
    "late_guard": ("lib.late_guard(n)", "600 * n", INT32),
    "widens_a_bit_late": ("lib.widens_a_bit_late(n)", "600 * n", INT32),
    "cut": ("lib.cut(n)", "600 * n", INT32),
    "capacity": ("lib.capacity(n)", "1 << (3 * n - 1).bit_length()", 357_913_942),
    "doubles": ("lib.doubles(n)", "1", 357_913_942),
    "doubles_unsigned": ("lib.doubles_unsigned(n)", "1", 715_827_883),
    "overwrite": ("lib.overwrite(n)", "n", INT32 + 1),
    "endless": ("lib.endless(n)", "n", INT32),
    "threaded": ("lib.threaded(n)", "600 * n", INT32),
    "deadlocked": ("lib.deadlocked(n)", "n", INT32),
    "polls": ("lib.polls(n)", "n", INT32),
    "unwritten": ("lib.unwritten(n)", "1", INT32),
    "as_int": ("lib.as_int(n)", "600 * n", INT32),
    "as_unsigned": ("lib.as_unsigned(n)", "600 * n", UINT32),
    "long_as_int": ("read_as(ctypes.c_int32, lib.offset)(n)", "600 * n", INT32),
    "long_as_unsigned": ("read_as(ctypes.c_uint32, lib.offset)(n)", "600 * n", UINT32),
    "int_array": ("splits('i', n)[n]", "600 * n", INT32),
    "unsigned_array": ("splits('I', n)[n]", "600 * n", UINT32),
    "last_id": ("lib.last_id(n)", "n - 1", 2**16 + 1),
    "cut_lanes": ("lib.cut_lanes(n)", "600 * n", INT32),
    "lane": ("lib.lane(n)", "600 * n", INT32),
    "triples": ("lib.triples(n)", "n * (n - 1) * (n - 2) // 6", 2**21 + 2),
    "unsigned_cube": ("read_as(ctypes.c_uint64, lib.unsigned_cube)(n)", "n**3", 2_642_246),
    "squares": ("lib.squares(n)", "n * (n + 1) * (2 * n + 1) // 6", 3_024_617),
    "unpacked": ("lib.unpacked(n)", "n - 1", 1_154_108),
}
HARMLESS = {
    "hash_table": ("lib.hash_table(n)", "n"),
    "differences": ("lib.differences(n)", "600 * n"),
    "sequence": ("lib.sequence(n)", "n"),
    "checksum": ("lib.checksum(n)", "600 * n % 2**32"),
    "statistic": ("lib.statistic(n)", "n"),
    "widens": ("lib.widens(n)", "600 * n"),
    "widens_by_bits": ("lib.widens_by_bits(n)", "600 * n"),
    "widens_by_double": ("lib.widens_by_double(n)", "600 * n"),
    "widens_on_overflow": ("lib.widens_on_overflow(n)", "600 * n"),
    "widens_in_python": ("600 * n if 600 * n > 2**31 - 1 else lib.offset(n)", "600 * n"),
    "refuses": ("or_refuse(lib.refuses(n))", "600 * n"),
    "doubles_with_care": ("lib.doubles_with_care(n) >= 3 * n", "True"),
    "clamped": ("lib.clamped(n)", "600 * min(n, 300_000)"),
    "pooled_hint": ("lib.pooled_hint(n)", "0"),
    "shell": ("lib.shell(n)", "n - 1"),
    "wide_hash_table": ("lib.wide_hash_table(n)", "n"),
    "widens_to_128": ("lib.widens_to_128(n)", "360_000 * n"),
}
GUARDED = {
    "refuses_on_carry": ("or_refuse(lib.refuses_on_carry(n))", "600 * n"),
    "refuses_late": ("or_refuse(lib.refuses_late(n))", "600 * n"),
}

WORKLOAD = """
import array, ctypes, pathlib

class Function(ctypes._CFuncPtr):
    _flags_, _restype_ = ctypes._FUNCFLAG_CDECL, ctypes.c_int64

lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libkernels.so")))
lib._FuncPtr = Function
lib.as_int.restype, lib.as_unsigned.restype = ctypes.c_int32, ctypes.c_uint32

def splits(kind, n):
    values = array.array(kind, bytes(4 * n + 4))
    lib.fill_splits(ctypes.c_void_p(values.buffer_info()[0]), n)
    return values

def read_as(kind, function):
    function.restype = kind
    return function

def or_refuse(result):
    if result == -1:
        raise ValueError("The input is too large.")
    return result

class Size(int):
    _as_parameter_ = property(ctypes.c_int64)

def setup(size, device):
    return Size(size)

def run(n):
    return {call}
"""
CHECK = """
def check(n, result):
    assert result == {right}
"""


def compile_kernels(folder, level):
    source = Path(__file__).with_name("kernels.c")
    flags = [level, "-g", "-fwrapv", "-pthread", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", folder / "libkernels.so", source], check=True)


def write_workload(folder, name, checked=True):
    call, right, *_ = {**HARMFUL, **HARMLESS, **GUARDED}[name]
    path = folder / f"{name}{'' if checked else '_unchecked'}.py"
    path.write_text(WORKLOAD.format(call=call) + CHECK.format(right=right) * checked)
    return path
