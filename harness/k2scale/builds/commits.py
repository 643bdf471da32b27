"""The commits of --repo as a history."""

from __future__ import annotations

from datetime import datetime, timezone
from functools import cached_property, partial

from k2scale.builds.candidate import Candidate
from k2scale.builds.clone import Clone, GitError
from k2scale.builds.commit_builder import CommitBuilder
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError
from k2scale.records import Revision
from k2scale.runner.experiment import Progress


class CommitHistory:
    """A branch's first parents: a merged branch counts as one change."""

    def __init__(self, sources: Sources, progress: Progress) -> None:
        assert sources.repo is not None
        self._clone = Clone(sources.repo, progress)
        self._builder = CommitBuilder(self._clone, sources)
        self._package = self._builder.likely_package()
        self.tip = self._clone.resolve(sources.branch or "HEAD", "branch")

    @cached_property
    def candidates(self) -> list[Candidate]:
        return self._list("--first-parent", self.tip)

    def find(self, name: str) -> Candidate:
        return self._list("--no-walk", self._clone.resolve(name))[0]

    def between(self, one: Candidate | str, other: Candidate | str) -> list[Candidate]:
        ends = [self.find(end) if isinstance(end, str) else end for end in (one, other)]
        try:
            base = self._clone.git("merge-base", *(str(end.revision.commit) for end in ends))
        except GitError as error:
            names = " and ".join(end.revision.version for end in ends)
            raise BadInputError(f"The commits {names} share no history.") from error
        old, new = sorted(ends, key=lambda end: (end.revision.commit != base, end.revision.date))
        span = f"{base}..{new.revision.commit}"
        # Where the old end was merged in, the first parents before that merge do not hold it.
        descendants = set(self._clone.git("rev-list", "--ancestry-path", span).split())
        line = [c for c in self._list("--first-parent", span) if c.revision.commit in descendants]
        # Ends on two branches are joined through the commit where the branches parted.
        fork = [] if old.revision.commit == base else [self.find(base)]
        return [old, *fork, *line]

    def merged_branch(self, before: Candidate, after: Candidate) -> list[Candidate]:
        parents = self._clone.git("rev-parse", f"{after.revision.commit}^@").split()
        others = [each for each in parents if each != before.revision.commit]
        if (len(parents), len(others)) != (2, 1):
            return []
        try:
            fork = self._clone.git("merge-base", *parents)
        except GitError:  # The branch has a root of its own.
            return []
        return [] if fork == others[0] else self.between(fork, others[0])

    def _list(self, *selection: str) -> list[Candidate]:
        candidates = []
        for line in self._clone.git(
            "rev-list", "--reverse", "--timestamp", *selection
        ).splitlines():
            seconds, commit = line.split()
            date = datetime.fromtimestamp(int(seconds), timezone.utc).isoformat()
            revision = Revision(commit[:8], commit, date)
            provision = partial(self._builder.provision, revision)
            candidates.append(Candidate(self._package, revision, provision))
        return candidates
