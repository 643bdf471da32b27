"""Links to lines of k2's source, and of the library that it pins."""

from __future__ import annotations

from dataclasses import dataclass

JULY_2025 = "a741ae88abc6995345aa166464a239b7d270dd4c"
"""The commit of k2 whose source was read."""


@dataclass(frozen=True)
class SourceLine:
    place: str
    """The path from the repository's root and the line, as `k2/csrc/array.h:700`."""
    commit: str = JULY_2025
    repository: str = "k2-fsa/k2"

    @property
    def location(self) -> str:
        """`array.h:700`, as a trace writes it."""
        return self.place.rpartition("/")[2]

    @property
    def url(self) -> str:
        path, _, line = self.place.rpartition(":")
        return f"https://github.com/{self.repository}/blob/{self.commit}/{path}#L{line}"


def source_location(function: str, location: str | None) -> str | None:
    """k2's build for the CPU compiles copies of its `.cu` files, named `.cc`. Those of the
    namespace `k2host` have that ending anyway."""
    return (
        location.replace(".cc:", ".cu:") if location and function.startswith("k2::") else location
    )
