"""asv's histories: a repository's commits, a package's releases, or what has been measured."""

from __future__ import annotations

import functools
import hashlib
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from asv.console import log
from asv.plugins.git import Git
from asv.repo import NoSuchNameError, Repo
from asv.results import iter_results
from asv.util import UserError

from k2scale.asv_plugin.settings import Settings
from k2scale.builds.candidate import Candidate, History
from k2scale.builds.env.own_python import NO_VERSION
from k2scale.builds.index.files import CACHE_ONLY
from k2scale.builds.index.releases import Catalog
from k2scale.builds.select import open_history
from k2scale.builds.sources import Sources
from k2scale.chronology import build_order, parse_date
from k2scale.errors import unknown
from k2scale.progress import Progress
from k2scale.records import Revision

EXISTING = "existing"
"""asv's word for an environment of the user's own. The names of those start with it."""

_TIP = "HEAD"
_TIP_NAMES = (_TIP, "main", "master")
_ANCESTOR = re.compile(r"(.*?)((?:\^|~\d*)*)", re.DOTALL)
_SHORTEST_HASH = 4


class LogProgress(Progress):
    def __init__(self) -> None:
        self._logged: set[str] = set()

    def doing(self, activity: str) -> None:
        # A spinner follows each line of a build and each size of a trace. A log should not.
        subject = re.split(": | at size ", activity)[0]
        if subject not in self._logged:
            log.info(activity)
        self._logged.add(subject)

    def note(self, text: str) -> None:
        log.warning(text)


def is_existing(results: Any) -> bool:
    return bool(results.env_name.startswith(EXISTING))


def existing_commits(settings: Settings) -> set[str]:
    """Those that have results from an existing environment."""
    every = iter_results(str(settings.results_dir))
    return {results.commit_hash for results in every if is_existing(results)}


def choose_history(settings: Settings) -> type[Commits | Releases | Measured]:
    if not settings.offline:
        return Commits if settings.sources.repo else Releases
    if not settings.sources.repo or not Commits.is_at_hand(settings):
        return Measured
    wanted = existing_commits(settings)
    if settings.installed:
        wanted.add(str(settings.installed.commit))
    found = Commits(settings, settings.sources.package).get_revisions(wanted)
    return Commits if wanted <= found.keys() else Measured


@functools.cache
def _history(sources: Sources) -> History:
    # One asv command may open its repository several times.
    return open_history(sources, LogProgress())


def _runnable(sources: Sources) -> list[Candidate]:
    """A release that the card cannot run still has its `cpu` benchmarks."""
    on_cpu = _history(replace(sources, device="cpu")).candidates
    spare = {build.revision.version: build for build in on_cpu}
    line = _history(sources).candidates
    line = [spare.get(build.revision.version, build) if build.problem else build for build in line]
    return [build for build in line if not build.problem]


class Commits(Git):  # type: ignore[misc]
    """asv's own git support, with the commits built by k2scale."""

    dvcs = "k2scale-commits"

    def __init__(self, settings: Settings, _project: str) -> None:
        if not settings.offline:
            self._history = _history(settings.sources)
        super().__init__(*self._source_and_mirror(settings))
        self._default_branch = _TIP
        self._pulled: bool = self._pulled or settings.offline

    @staticmethod
    def _source_and_mirror(settings: Settings) -> tuple[str, str]:
        url = str(settings.sources.repo)
        local = Path(url).expanduser()
        mirror = settings.env_dir / f"mirror-{_hash_of(url)[:12]}"
        return str(local) if local.exists() else url, str(mirror)

    @classmethod
    def is_at_hand(cls, settings: Settings) -> bool:
        has_clone = any(map(cls.is_local_repo, cls._source_and_mirror(settings)))
        return has_clone and shutil.which("git") is not None

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def candidate(self, commit: str) -> Candidate:
        return self._history.find(commit)


class _Branch(Repo):  # type: ignore[misc]
    """Builds as one branch, each tagged with its version."""

    dvcs: str | None = None
    _default_branch = _TIP

    def __init__(self, by_hash: dict[str, Revision]) -> None:
        self._by_hash = by_hash
        self._hashes = list(by_hash)
        self._tags = {
            name: commit for commit in by_hash if (name := self.get_name_from_hash(commit))
        }

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        """The builds were listed on opening."""

    def get_hash_from_name(self, name: str | None) -> str:
        position = self._position(name or _TIP)
        if position < 0:
            raise NoSuchNameError(name)
        return self._hashes[position]

    def get_hash_from_parent(self, name: str) -> str:
        return self.get_hash_from_name(f"{name}^")

    def get_name_from_hash(self, commit: str) -> str | None:
        version = self._by_hash[commit].version if commit in self._by_hash else NO_VERSION
        return None if version == NO_VERSION else version

    def get_hashes_from_range(self, range_spec: str) -> list[str]:
        """`A^!`, `A..B` or `A` as in git, newest first. Several of them add up."""
        try:
            positions = {position for part in range_spec.split() for position in self._span(part)}
        except NoSuchNameError as error:
            hint = unknown("release", str(error), self._tags)
            raise UserError(f"{hint} `k2scale versions` lists them with their commits.") from error
        return [self._hashes[position] for position in sorted(positions, reverse=True)]

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        return f"{commit_a}..{commit_b}"

    def get_new_range_spec(self, latest_result: str, branch: str | None = None) -> str:
        return self.get_range_spec(latest_result, branch or _TIP)

    def get_branch_commits(self, branch: str | None) -> list[str]:
        return self.get_hashes_from_range(branch or _TIP)

    def get_tags(self) -> dict[str, str]:
        return dict(self._tags)

    def get_revisions(self, commits: Collection[str]) -> dict[str, int]:
        return {commit: number for number, commit in enumerate(self._hashes) if commit in commits}

    def get_date(self, commit: str) -> int:
        """In milliseconds. A wheel from a folder may have no date."""
        date = parse_date(self._by_hash[self.get_hash_from_name(commit)].date or "1970-01-01")
        return int(date.timestamp() * 1000)

    get_date_from_name = get_date

    def _span(self, spec: str) -> range:
        if spec.endswith("^!"):
            spec = f"{spec[:-2]}^..{spec[:-2]}"
        after, dots, last = spec.rpartition("..")
        first = max(0, self._position(after or _TIP) + 1) if dots else 0
        return range(first, self._position(last or _TIP) + 1)

    def _position(self, name: str) -> int:
        """Negative for an ancestor of the oldest release."""
        match = _ANCESTOR.fullmatch(name)
        assert match
        base, steps = match.groups()
        back = sum(int(count or 1) for count in re.findall(r"[\^~](\d*)", steps))
        return self._hashes.index(self._resolve(base)) - back

    def _resolve(self, name: str) -> str:
        if name in _TIP_NAMES and self._hashes:
            return self._hashes[-1]
        if tagged := self._tags.get(name.removeprefix("v")):
            return tagged
        matching = [
            commit
            for commit, revision in self._by_hash.items()
            if commit.startswith(name) or (revision.commit or "").startswith(name)
        ]
        if len(name) < _SHORTEST_HASH or not matching:
            raise NoSuchNameError(name)
        return matching[0]


class Releases(_Branch):
    """The installable releases."""

    dvcs = "k2scale-releases"

    def __init__(self, settings: Settings, _project: str) -> None:
        every = iter_results(str(settings.results_dir))
        measured = {results.commit_hash for results in every if not is_existing(results)}
        self._candidates: dict[str, Candidate] = {}
        for candidate in _runnable(settings.sources):
            commit = candidate.revision.commit
            stand_in = stand_in_hash(candidate.package, candidate.revision.version)
            # A release that was measured before its commit was known keeps its results.
            usable = commit and commit not in self._candidates and stand_in not in measured
            self._candidates[commit if commit and usable else stand_in] = candidate
        if not self._candidates:
            raise UserError(f"No release of {settings.sources.package} installs on this machine.")
        super().__init__({commit: build.revision for commit, build in self._candidates.items()})

    def candidate(self, commit: str) -> Candidate:
        return self._candidates[self.get_hash_from_name(commit)]


class Measured(_Branch):
    """The builds that have results, and the installed one. It needs no index and no clone."""

    dvcs = "k2scale-measured"

    def __init__(self, settings: Settings, _project: str) -> None:
        by_hash: dict[str, Revision] = {}
        for revision in _measured(settings):
            # The first to have a version keeps it as its tag. A release comes first.
            is_taken = any(other.version == revision.version for other in by_hash.values())
            own = replace(revision, version=NO_VERSION) if is_taken else revision
            by_hash.setdefault(str(revision.commit), own)
        line = _oldest_first(settings.sources.package, by_hash.values())
        super().__init__({str(revision.commit): revision for revision in line})

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        """With both ends. The website blames a range of one commit, but others may lie between."""
        return f"{commit_a}^..{commit_b}"


def _measured(settings: Settings) -> Iterator[Revision]:
    sources = settings.sources
    published = {} if sources.repo else _published_versions(sources)
    for results in sorted(iter_results(str(settings.results_dir)), key=is_existing):
        commit = results.commit_hash
        version = results._requirements.get(sources.package) or published.get(commit, NO_VERSION)
        date = datetime.fromtimestamp(results.date / 1000, timezone.utc)
        yield Revision(version, commit, date.isoformat())
    if settings.installed:
        yield settings.installed


def _published_versions(sources: Sources) -> dict[str, str]:
    """By hash, from the cache, for older results that do not hold their version."""
    cached = Catalog.read(sources, sources.package, CACHE_ONLY).releases
    commits = {str(release.version): release.commit for release in cached}
    versions = {stand_in_hash(sources.package, version): version for version in commits}
    return versions | {commit: version for version, commit in reversed(commits.items()) if commit}


def _oldest_first(package: str, revisions: Collection[Revision]) -> list[Revision]:
    """In the order of releases. One with no version follows the last that is not dated later."""
    line = [revision for revision in revisions if revision.version != NO_VERSION]
    line.sort(key=lambda revision: build_order(package, revision.version, revision.date))
    for revision in (revision for revision in revisions if revision.version == NO_VERSION):
        date = parse_date(revision.date)
        places = (place for place, other in enumerate(line, 1) if parse_date(other.date) <= date)
        line.insert(max(places, default=0), revision)
    return line


def stand_in_hash(package: str, version: str) -> str:
    """For a build whose commit is not known."""
    return _hash_of(f"{package}=={version}")


def _hash_of(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
