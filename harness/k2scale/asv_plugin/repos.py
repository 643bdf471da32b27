"""asv's two kinds of history: a package's releases, and a repository's commits."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from asv.console import log
from asv.plugins.git import Git
from asv.repo import NoSuchNameError, Repo
from asv.results import iter_existing_hashes
from asv.util import UserError

from k2scale.asv_plugin.settings import Settings
from k2scale.builds.candidate import Candidate, History
from k2scale.builds.select import open_history
from k2scale.builds.sources import Sources
from k2scale.chronology import parse_date
from k2scale.errors import unknown
from k2scale.progress import Progress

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
        self._history = _history(settings.sources)
        url = str(settings.sources.repo)
        local = Path(url).expanduser()
        mirror = settings.env_dir / f"mirror-{_stand_in_hash(url)[:12]}"
        super().__init__(str(local) if local.exists() else url, str(mirror))
        self._default_branch = _TIP

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def candidate(self, commit: str) -> Candidate:
        return self._history.find(commit)


class Releases(Repo):  # type: ignore[misc]
    """The installable releases as one branch, each tagged with its version."""

    dvcs = "k2scale-releases"
    _default_branch = _TIP

    def __init__(self, settings: Settings, _project: str) -> None:
        measured = set(iter_existing_hashes(str(settings.results_dir)))
        self._by_hash: dict[str, Candidate] = {}
        for candidate in _runnable(settings.sources):
            commit = candidate.revision.commit
            stand_in = _stand_in_hash(f"{candidate.package}=={candidate.revision.version}")
            # A release that was measured before its commit was known keeps its results.
            usable = commit and commit not in self._by_hash and stand_in not in measured
            self._by_hash[commit if commit and usable else stand_in] = candidate
        if not self._by_hash:
            raise UserError(f"No release of {settings.sources.package} installs on this machine.")
        self._hashes = list(self._by_hash)
        self._tags = {build.revision.version: commit for commit, build in self._by_hash.items()}

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        """The releases were listed on opening."""

    def candidate(self, commit: str) -> Candidate:
        return self._by_hash[self.get_hash_from_name(commit)]

    def get_hash_from_name(self, name: str | None) -> str:
        position = self._position(name or _TIP)
        if position < 0:
            raise NoSuchNameError(name)
        return self._hashes[position]

    def get_hash_from_parent(self, name: str) -> str:
        return self.get_hash_from_name(f"{name}^")

    def get_name_from_hash(self, commit: str) -> str | None:
        return self._by_hash[commit].revision.version if commit in self._by_hash else None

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
        date = parse_date(self.candidate(commit).revision.date or "1970-01-01")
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
        if name in _TIP_NAMES:
            return self._hashes[-1]
        if tagged := self._tags.get(name.removeprefix("v")):
            return tagged
        matching = [
            commit
            for commit, candidate in self._by_hash.items()
            if commit.startswith(name) or (candidate.revision.commit or "").startswith(name)
        ]
        if len(name) < _SHORTEST_HASH or not matching:
            raise NoSuchNameError(name)
        return matching[0]


def _stand_in_hash(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
