"""A package's releases: which there are, in what order, and which can be installed here."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from k2scale.builds import k2_quirks
from k2scale.builds.candidate import Candidate
from k2scale.builds.env import installed
from k2scale.builds.env.provision import InstallPlan, provision
from k2scale.builds.index.files import File, list_files
from k2scale.builds.index.settings import IndexSettings, read_settings
from k2scale.builds.index.wheels import Wheel, choose_wheel, why_no_wheel
from k2scale.builds.requirements import needs_of
from k2scale.builds.sources import Sources
from k2scale.chronology import build_order, nightly_date
from k2scale.errors import BadInputError, K2ScaleError, UnavailableError, unknown
from k2scale.progress import Progress
from k2scale.records import Revision
from k2scale.runner.experiment import Build

_LOCAL_VERSION = re.compile(r"(?:cpu|cuda(\d+\.\d+))\.torch(\d+(?:\.\d+)*)")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flavour:
    torch: Version
    cuda: Version | None


def flavour_of(version: Version) -> Flavour | None:
    match = _LOCAL_VERSION.match(version.local or "")
    if match is None:
        return None
    return Flavour(Version(match[2]), Version(match[1]) if match[1] else None)


def best_flavour(versions: Sequence[Version], sources: Sources) -> Flavour | None:
    """The flavour for the torch of --needs and for the device, and of those the most recent."""
    torch = [each.specifier for each in needs_of(sources) if each.name == "torch"]

    def merit(version: Version, flavour: Flavour) -> tuple[object, ...]:
        # A pin such as torch==2.5.1+cu118 names the CUDA too.
        local = f"cu{flavour.cuda.major}{flavour.cuda.minor}" if flavour.cuda else "cpu"
        return (
            all(f"{flavour.torch}+{local}" in specifier for specifier in torch),
            (flavour.cuda is not None) == sources.device.startswith("cuda"),
            Version(version.public),
            flavour.torch,
            flavour.cuda or Version("0"),
        )

    flavoured = [(each, flavour) for each in versions if (flavour := flavour_of(each))]
    return max(flavoured, key=lambda pair: merit(*pair))[1] if flavoured else None


@dataclass(frozen=True, eq=False)
class Release:
    package: str
    version: Version
    files: Sequence[File]
    sources: Sources
    settings: IndexSettings

    @cached_property
    def wheel(self) -> Wheel | None:
        return choose_wheel(self.package, self.files, self.sources.python_version)

    @cached_property
    def origin(self) -> installed.Origin | None:
        """Read from the chosen wheel or, failing that, from another of this release."""
        if self.package != "k2":
            return None
        identities = [self.wheel.identity] if self.wheel else []
        if not self.wheel or self.wheel.file.sha256:
            identities += [file.sha256 for file in self.files if file.sha256]
        return next(filter(None, map(k2_quirks.known_origin, identities)), None)

    @cached_property
    def date(self) -> str | None:
        """When it was published or, where a folder or page does not say, its nightly date."""
        chosen = self.wheel.file.uploaded if self.wheel else None
        uploaded = chosen or min(filter(None, (f.uploaded for f in self.files)), default=None)
        return f"{uploaded[:19]}+00:00" if uploaded else nightly_date(self.version)

    @cached_property
    def problem(self) -> str | None:
        """Completes the sentence "This release ...", if it cannot be installed."""
        if self.wheel is None:
            return why_no_wheel(self.package, self.files, self.sources.python_version)
        named = k2_quirks.torch_pin(needs_of(self.sources)) or self.version.local
        # The earliest wheels have no `version` module, and declare any torch.
        if self.origin and not self.origin.commit and not self.origin.torch and not named:
            return k2_quirks.NO_TORCH
        return None

    @property
    def flavour(self) -> Flavour | None:
        return flavour_of(self.version)

    @property
    def order(self) -> tuple[object, ...]:
        return build_order(self.package, str(self.version), self.date)

    def candidate(self, extras: Iterable[str] = ()) -> Candidate:
        commit = self.origin.commit if self.origin else None
        revision = Revision(str(self.version), commit, self.date, self.problem or "")

        def install(progress: Progress) -> Build:
            if self.problem or self.wheel is None:
                raise UnavailableError(
                    f"{self.package} {self.version} {self.problem}. "
                    "To run on an installation of your own, give its interpreter as --python."
                )
            on_gpu = self.sources.device.startswith("cuda")
            needs = needs_of(self.sources)
            recipe = InstallPlan(
                self.package, revision, self.wheel, needs, on_gpu, frozenset(extras)
            )
            return provision(recipe, self.settings, progress)

        return Candidate(self.package, revision, install, self.problem)


@dataclass(frozen=True)
class Catalog:
    """Every release that the sources offer, of every flavour."""

    package: str
    unordered: list[Release]
    sources: Sources
    settings: IndexSettings
    failures: list[UnavailableError]

    @classmethod
    def read(cls, sources: Sources, package: str, max_age: float) -> Catalog:
        package = canonicalize_name(package)
        settings = read_settings(sources.find_links)
        listing = list_files(package, settings, max_age)
        by_version: dict[Version, list[File]] = {}
        for text, files in listing.files.items():
            with contextlib.suppress(InvalidVersion):
                by_version.setdefault(Version(text), []).extend(files)
        releases = [
            Release(package, v, files, sources, settings) for v, files in by_version.items()
        ]
        return cls(package, releases, sources, settings, listing.failures)

    @cached_property
    def releases(self) -> list[Release]:
        """Oldest first."""
        return sorted(self.unordered, key=lambda release: release.order)

    def checked(self) -> Catalog:
        """Raise if it is empty, and warn if it is incomplete."""
        if not self.unordered and self.failures:
            raise self.failures[0]
        if not self.unordered:
            raise BadInputError(
                f"No index and no --find-links offers a package named {self.package!r}. "
                "Check the name, or give the folder or page of its wheels as --find-links."
            )
        for failure in self.failures:
            _log.warning("%s Going on without it.", failure)
        return self

    def named(self, name: str) -> Release | None:
        """The release with this version, with or without its flavour, or with this commit."""
        with contextlib.suppress(InvalidVersion):
            version = Version(name)
            same = [each for each in self.unordered if each.version == version]
            if not version.local and all(each.problem for each in same):
                same = [r for r in self.unordered if Version(r.version.public) == version]
            if same:
                return self.newest(same)
        if not re.fullmatch(r"[0-9a-f]{6,40}", name.lower()):
            return None
        built = [r for r in self.releases if r.origin and r.origin.commit]
        same = [r for r in built if r.origin and str(r.origin.commit).startswith(name.lower())]
        return self.walk(same)[0] if same else None

    def satisfying(self, requirement: Requirement) -> Release | None:
        """As pip chooses: the newest that installs, and a pre-release only as a last resort."""
        specifier = requirement.specifier
        fitting = [r for r in self.unordered if specifier.contains(r.version, prereleases=True)]
        current = [r for r in fitting if not all(file.yanked for file in r.files)] or fitting
        nightlies_count = self.package == "k2" or specifier.prereleases
        final = [each for each in current if nightlies_count or not each.version.is_prerelease]
        return self.newest(final or current) if current else None

    def newest(self, releases: Sequence[Release]) -> Release:
        """The last that can be installed or, if none can, the last."""
        line = self.walk(releases)
        return next((each for each in reversed(line) if not each.problem), line[-1])

    def walk(self, releases: Sequence[Release]) -> list[Release]:
        """In order, those with no flavour and those of the one flavour that suits best."""
        ordered = sorted(releases, key=lambda release: release.order)
        flavoured = [each for each in ordered if each.flavour]
        usable = [each for each in flavoured if not each.problem] or flavoured
        flavour = best_flavour([each.version for each in usable], self.sources)
        return [each for each in ordered if each.flavour in (None, flavour)]

    def not_found(self, name: str) -> K2ScaleError:
        usable = [each for each in self.releases if not each.problem] or self.releases
        nearest = _nearest(name, [each.version for each in usable])
        error = unknown(f"{self.package} version", name, [str(nearest)])
        if self.failures:
            return UnavailableError(f"{error} The list is incomplete: {self.failures[0]}")
        return BadInputError(f"{error} `k2scale versions` lists them, and --find-links adds more.")


def _nearest(name: str, versions: Sequence[Version]) -> Version:
    """By number, the leading one first. Of those equally near, the newest."""

    def numbers(text: str) -> list[int]:
        return [int(each) for each in re.findall(r"\d{1,18}", text)]

    wanted = numbers(name)
    if not wanted:
        return versions[-1]

    def distance(version: Version) -> list[int]:
        pairs = zip_longest(wanted, numbers(str(version)), fillvalue=0)
        return [abs(given - offered) for given, offered in pairs][: len(wanted)]

    return min(reversed(versions), key=distance)


class ReleaseHistory:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @cached_property
    def candidates(self) -> list[Candidate]:
        return [each.candidate() for each in self._catalog.walk(self._catalog.releases)]

    def find(self, name: str) -> Candidate:
        return self._release(name).candidate()

    def between(self, one: Candidate | str, other: Candidate | str) -> list[Candidate]:
        ends = [self._release(one), self._release(other)]
        flavours = {end.flavour for end in ends}
        if len(flavours - {None}) > 1:
            raise BadInputError(
                f"{ends[0].version} and {ends[1].version} are built for different torch or CUDA "
                "versions, so no line of releases joins them. Give both the same part after '+'."
            )
        line = [each for each in self._catalog.releases if each.flavour in flavours]
        first, last = sorted(line.index(end) for end in ends)
        return [each.candidate() for each in line[first : last + 1]]

    def merged_branch(self, before: Candidate, after: Candidate) -> list[Candidate]:
        return []

    def _release(self, end: Candidate | str) -> Release:
        name = end if isinstance(end, str) else end.revision.version
        release = self._catalog.named(name)
        if release is None:
            raise self._catalog.not_found(name)
        return release
