"""Keeps a script's runs from changing the user's files.

In a mount namespace of its own, the process sees every file system read-only, and the folders that
it is likely to write through overlays in memory. They end with the process, however it ends.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import struct
import tempfile
from pathlib import Path
from typing import Iterable, Iterator

IN_PLACE = "K2SCALE_IN_PLACE"
_ADVICE = f"To let every run change your real files, set {IN_PLACE}=1."

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE, _DETACH = 1, 0x20, 0x1000, 0x4000, 0x40000, 2
_LOCKED_FLAGS = {"nosuid": 2, "nodev": 4, "noexec": 8}
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_STAGE = "/sys"
"""Where the overlays' memory is mounted, for the moment that it takes to make them."""
_NEW_RULES, _ADD_RULE, _RESTRICT, _NO_NEW_PRIVILEGES = 444, 445, 446, 38  # Landlock
_WRITES_BY_VERSION = (0x1FF2, 0x3FF2, 0x7FF2)
_libc = ctypes.CDLL(None, use_errno=True)


class PrivateFiles:
    def __init__(self, anchors: Iterable[Path], kept: Path | None) -> None:
        """Copies lie around the `anchors`. The folder `kept` stays real, under `self.kept`."""
        kept_fd = os.open(kept or "/dev", os.O_DIRECTORY)
        self.kept = Path(f"/proc/self/fd/{kept_fd}")
        self._folders: list[Path] = []
        self._covered: list[Path] = []
        self._refusals: dict[int, str] = {}
        if os.environ.get(IN_PLACE) == "1":
            return
        tops = {_highest_writable(anchor) for anchor in anchors}
        try:
            self._options = _enter_namespace()
        except OSError:
            _forbid_writes(kept_fd)
            cause = "This machine allows no private mounts, so the script may write no file."
            self._refusals = {errno.EACCES: cause}
            return
        mounts = dict(_list_mounts())
        for point, flags in mounts.items():
            if str(Path(*point.parts[:2])) not in _KERNEL_FOLDERS:
                with contextlib.suppress(PermissionError, FileNotFoundError):  # out of reach
                    _mount("", point, "", _REMOUNT | _BIND | _READ_ONLY | flags)
        outermost = (top for top in tops if tops.isdisjoint(top.parents))
        self._folders = [folder for top in outermost for folder in _between(top, mounts)]
        self._refusals = {
            errno.EROFS: "The script gets copies only around the folders that it names.",
            errno.EXDEV: "Its private copies allow this move only with shutil.move.",
        }

    def renew(self) -> None:
        """Forget what was written. Change to the working folder again after this."""
        while self._covered:
            _libc.umount2(bytes(self._covered.pop()), _DETACH)
        if not self._folders:
            return
        _mount("tmpfs", _STAGE, "tmpfs")
        for number, folder in enumerate(self._folders):
            # A folder that takes no overlay stays read-only.
            with contextlib.suppress(OSError):
                self._cover(folder, Path(_STAGE, str(number)))
        _libc.umount2(_STAGE.encode(), _DETACH)

    def explain(self, error: BaseException) -> str | None:
        """Why a write was refused. torch passes on only the system's words for it."""
        for number, cause in self._refusals.items():
            if os.strerror(number) in str(error):
                return f"{cause} {_ADVICE}"
        return None

    def _cover(self, folder: Path, layers: Path) -> None:
        for name in ("upper", "work"):
            (layers / name).mkdir(parents=True)
        (layers / "upper").chmod(folder.stat().st_mode)
        lower = re.sub(r"([\\:,])", r"\\\1", str(folder))
        options = f"lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work{self._options}"
        _mount("overlay", folder, "overlay", 0, options)
        self._covered.append(folder)


def _enter_namespace() -> str:
    """Returns the options that an overlay needs there."""
    user, group, options = os.geteuid(), os.getegid(), ""
    if _libc.unshare(_NEW_MOUNTS):
        _must(_libc.unshare(_NEW_MOUNTS | _NEW_USER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        options = ",userxattr"
    _mount("", "/", "", _RECURSIVE | _PRIVATE)
    return options


def _list_mounts() -> Iterator[tuple[Path, int]]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point, options = line.split()[4:6]
        name = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point)
        flags = sum(_LOCKED_FLAGS.get(option, 0) for option in options.decode().split(","))
        yield Path(os.fsdecode(name)), flags


def _highest_writable(anchor: Path) -> Path:
    folders = [anchor, *anchor.parents][-2::-1]
    writable = (f for f in folders if str(f) not in _KERNEL_FOLDERS and os.access(f, os.W_OK))
    return next(writable, anchor)


def _between(folder: Path, mounts: Iterable[Path]) -> Iterator[Path]:
    """The folder, or else its parts: an overlay would hide what is mounted inside it."""
    if not os.path.isdir(folder) or folder.is_symlink() or str(folder) in _KERNEL_FOLDERS:  # noqa: PTH112
        return
    if all(folder not in point.parents for point in mounts):
        yield folder
    else:
        for part in folder.glob("*"):
            yield from _between(part, mounts)


def _forbid_writes(kept_fd: int) -> None:
    version = _libc.syscall(_NEW_RULES, 0, 0, 1)
    if version < 1:
        raise NotImplementedError(
            f"This machine has neither private mounts nor Landlock to guard your files. {_ADVICE}"
        )
    writes = _WRITES_BY_VERSION[:version][-1]
    rules = _must(_libc.syscall(_NEW_RULES, struct.pack("Q", writes), 8, 0))
    for fd in (kept_fd, *(os.open(folder, os.O_PATH) for folder in ("/proc", "/dev"))):
        _must(_libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", writes, fd), 0))
    _libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _must(_libc.syscall(_RESTRICT, rules, 0))
    os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"


def _mount(source: str, point: str | Path, kind: str, flags: int = 0, options: str = "") -> None:
    words = map(os.fsencode, (source, point, kind))
    _must(_libc.mount(*words, ctypes.c_ulong(flags), os.fsencode(options)))


def _must(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
