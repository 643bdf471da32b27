"""The line of builds that `bisect`, `watch` and asv walk."""

from __future__ import annotations

from k2scale.builds.candidate import Candidate, History
from k2scale.builds.commits import CommitHistory
from k2scale.builds.releases import Catalog, ReleaseHistory
from k2scale.builds.requirements import check_sources
from k2scale.builds.sources import Sources
from k2scale.runner.experiment import Progress

__all__ = ["Candidate", "History", "open_history"]


def open_history(sources: Sources, progress: Progress) -> History:
    """The commits of --repo, or else the releases of --package, as they are now."""
    check_sources(sources)
    if sources.repo:
        return CommitHistory(sources, progress)
    progress.doing(f"Listing the releases of {sources.package}")
    return ReleaseHistory(Catalog.read(sources, sources.package, max_age=0).checked())
