"""From the build flags to builds, and to the line of builds that `bisect`, `watch` and asv walk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta, timezone

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from k2scale.builds.candidate import Candidate, History
from k2scale.builds.commits import CommitHistory
from k2scale.builds.env.own_python import own_build
from k2scale.builds.index.files import CACHE_ONLY, File
from k2scale.builds.index.flavours import TargetGpu
from k2scale.builds.index.line import ReleaseHistory
from k2scale.builds.index.releases import Catalog, Release
from k2scale.builds.index.settings import read_settings
from k2scale.builds.requirements import check_sources, is_pinned, parse_requirement
from k2scale.builds.sources import Sources
from k2scale.chronology import NO_DATE, parse_date
from k2scale.errors import BadInputError
from k2scale.probe.experiment import Build
from k2scale.progress import Progress

_DEFAULT_MAX_AGE = 24 * 3600
"""With no flag at all, the index is asked for a newer k2 once a day."""
_OLD = timedelta(days=365)


def select_builds(sources: Sources, progress: Progress) -> Iterator[Build]:
    """Check every flag first, then provision each build when its turn comes."""
    for candidate in select_candidates(sources, progress):
        yield candidate.provision(progress)


def select_candidates(sources: Sources, progress: Progress) -> list[Candidate]:
    check_sources(sources)
    requirements = [parse_requirement(text, "--with") for text in sources.requirements]
    provisions = sources.k2 or requirements or sources.repo or not sources.pythons
    if not provisions and (sources.needs or sources.python_version):
        raise BadInputError(
            "--python leaves your environment as it is, so --needs and --python-version cannot "
            "apply. Drop them, or choose a build with --k2, --with or --repo."
        )
    chosen = [_named_k2(sources, name) for name in dict.fromkeys(sources.k2)]
    chosen += [
        Candidate.of(own_build(path, sources.package)) for path in dict.fromkeys(sources.pythons)
    ]
    chosen += [_required(sources, requirement, max_age=0) for requirement in requirements]
    if sources.repo:
        history = CommitHistory(sources, progress)
        chosen += [history.find(name) for name in sources.commits or [history.tip]]
    return chosen or [_default(sources, progress)]


def _default(sources: Sources, progress: Progress) -> Candidate:
    candidate = _required(sources, Requirement(sources.package), _DEFAULT_MAX_AGE)
    revision = candidate.revision
    date = parse_date(revision.date)
    is_old = NO_DATE < date < datetime.now(timezone.utc) - _OLD
    if candidate.package == "k2" and is_old and not sources.nightly and not candidate.problem:
        progress.note(
            f"The default build, k2 {revision.version}, dates from {date:%B %Y}. "
            "--nightly takes the newest from k2's own wheel page."
        )
    return candidate


def _named_k2(sources: Sources, name: str) -> Candidate:
    return _look_up(sources, "k2", name, lambda catalog: catalog.named(name), CACHE_ONLY)


def _required(sources: Sources, requirement: Requirement, max_age: float) -> Candidate:
    if requirement.url:
        return _at_url(sources, requirement.url).candidate(requirement.extras)
    return _look_up(
        sources,
        requirement.name,
        str(requirement.specifier).removeprefix("=="),
        lambda catalog: catalog.satisfying(requirement),
        CACHE_ONLY if is_pinned(requirement) else max_age,
        requirement.extras,
    )


def _look_up(
    sources: Sources,
    package: str,
    wanted: str,
    choose: Callable[[Catalog], Release | None],
    max_age: float,
    extras: Iterable[str] = (),
) -> Candidate:
    """Ask the servers only if what is already known gives no release that installs."""
    if max_age == CACHE_ONLY:
        with contextlib.suppress(BadInputError):
            release = choose(Catalog.read(sources, package, max_age))
            if release and not release.problem:
                return release.candidate(extras)
        max_age = 0
    catalog = Catalog.read(sources, package, max_age).checked()
    release = choose(catalog)
    if release is None:
        raise catalog.not_found(wanted)
    return catalog.candidate(release, extras)


def _at_url(sources: Sources, url: str) -> Release:
    address, _, sha256 = url.partition("#sha256=")
    file = File(address, sha256 or None)
    package, version = file.release or ("", "")
    settings, card = read_settings(sources.find_links), TargetGpu.of(sources.device)
    try:
        return Release(package, Version(version), [file], sources, settings, card)
    except InvalidVersion as error:
        raise BadInputError(
            f"--with {file.name!r} is not a wheel. For a source tree, use --repo and --build."
        ) from error


def open_history(sources: Sources, progress: Progress) -> History:
    """The commits of --repo, or else the releases of --package, as they are now."""
    check_sources(sources)
    if sources.repo:
        return CommitHistory(sources, progress)
    progress.doing(f"Listing the releases of {sources.package}")
    return ReleaseHistory(Catalog.read(sources, sources.package, max_age=0).checked())
