"""A line of releases along which, as far as the wheels allow, only the package changes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from packaging.version import Version

from k2scale.builds.candidate import Candidate
from k2scale.builds.index.releases import Catalog, Release, usable_of
from k2scale.builds.index.wheels import pythons_of
from k2scale.errors import BadInputError


class ReleaseHistory:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._current = [release for release in catalog.releases if not release.yanked]

    @cached_property
    def _whole_line(self) -> list[Release]:
        return _line(self._current)

    @cached_property
    def candidates(self) -> list[Candidate]:
        self._catalog.check_needs(self._current)
        return [self._catalog.candidate(release) for release in self._whole_line]

    def find(self, name: str) -> Candidate:
        matching = self._matching(name)
        versions = {release.version for release in matching}
        in_line = usable_of(release for release in self._whole_line if release.version in versions)
        return self._catalog.candidate(in_line[0] if in_line else self._catalog.newest(matching))

    def ends(self, one: str, other: str) -> tuple[Candidate, Candidate]:
        pair = self._closest_pair(one, other)
        first, second = map(self._catalog.candidate, _on_one_python(pair, pair))
        return first, second

    def between(self, one: Candidate | str, other: Candidate | str) -> list[Candidate]:
        names = [end if isinstance(end, str) else end.revision.version for end in (one, other)]
        old, new = sorted(self._closest_pair(*names), key=lambda end: end.order)
        if old is new:
            return [self._catalog.candidate(old)]
        if old.flavour and new.flavour and old.flavour != new.flavour:
            self._refuse_needless_change(old, new)
        inner = self._inside(old, new)
        # Where torch must change, it does so once, and as late as it can.
        same = [release for release in inner if release.flavour and _torch(release) == _torch(old)]
        last = old if _torch(old) == _torch(new) else _line([old, *same])[-1]
        line = [
            release
            for release in inner
            if release.flavour in (None, last.flavour if release.age <= last.age else new.flavour)
        ]
        return list(map(self._catalog.candidate, _on_one_python([old, *line, new], [old, new])))

    def merged_branch(self, before: Candidate, after: Candidate) -> list[Candidate]:
        return []

    def _matching(self, name: str) -> list[Release]:
        matching = self._catalog.matching(name)
        if not matching:
            raise self._catalog.not_found(name)
        self._catalog.check_needs(matching)
        return matching

    def _refuse_needless_change(self, old: Release, new: Release) -> None:
        shared = self._closest_pair(old.version.public, new.version.public)
        if shared[0].flavour == shared[1].flavour:
            raise BadInputError(
                f"{old.version} and {new.version} are built for different torch or CUDA "
                "versions, so no line of releases joins them. Give both the same part after '+', "
                f"such as +{shared[0].version.local}."
            )

    def _inside(self, one: Release, other: Release) -> list[Release]:
        first, last = sorted([one.age, other.age])
        return [release for release in self._current if first < release.age < last]

    def _closest_pair(self, one: str, other: str) -> tuple[Release, Release]:
        """The flavours of two releases that differ least, and have most releases between them."""
        firsts, seconds = self._matching(one), self._matching(other)
        inner = usable_of(self._inside(firsts[0], seconds[0]))
        lengths = Counter(release.flavour for release in inner)

        def preference(pair: tuple[Release, Release]) -> tuple[object, ...]:
            a, b = pair
            return (
                not a.problem and not b.problem,
                _torch(a) == _torch(b),
                a.flavour == b.flavour,
                sorted([a.fit, b.fit]),
                sum(lengths[end.flavour] for end in pair if end.flavour),
                sorted([a.order, b.order]),
            )

        return max(itertools.product(firsts, seconds), key=preference)


def _torch(release: Release) -> Version | None:
    return release.built_for.torch if release.built_for else None


def _line(releases: Sequence[Release]) -> list[Release]:
    """Follow one flavour back from the newest release, and choose again where it ends.

    Prefer the flavour with the torch of the index's wheels, and then the one with most releases,
    so that a new torch does not change a history.
    """
    flavoured = [release for release in releases if release.flavour]
    if not flavoured:
        return list(releases)
    indexed = [_torch(release) for release in usable_of(releases) if not release.flavour][-1:]
    lengths = Counter(release.flavour for release in usable_of(flavoured))

    def preference(release: Release) -> tuple[object, ...]:
        keeps_torch = _torch(release) in indexed
        return release.fit, release.age, keeps_torch, lengths[release.flavour], release.order

    tip = max(flavoured, key=preference)
    start = min(release.age for release in flavoured if release.flavour == tip.flavour)
    suited = [release for release in releases if not release.flavour or release.fit >= tip.fit]
    earlier = [release for release in suited if release.age < start]
    alike = [release for release in releases if release.flavour in (None, tip.flavour)]
    later = [release for release in alike if release.age >= start]
    return _line(earlier) + _on_one_python(later, [tip])


def _on_one_python(line: Sequence[Release], ends: Sequence[Release]) -> list[Release]:
    """k2's flavours come for uneven sets of Pythons. Take the ends' that most of the line has."""
    sources = ends[0].sources
    if sources.python_version or not any(release.flavour for release in line):
        return list(line)
    offered = {release: pythons_of(release.package, release.files) for release in line}
    shared = [python for python in offered[ends[0]] if python in offered[ends[-1]]]
    if not shared:
        return list(line)
    python = max(shared, key=lambda python: sum(python in pythons for pythons in offered.values()))
    return [replace(release, sources=replace(sources, python_version=python)) for release in line]
