"""A package's releases: which there are, in what order, and which can be installed here."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from k2scale.builds import k2_quirks
from k2scale.builds.candidate import Candidate
from k2scale.builds.env import installed
from k2scale.builds.env.provision import InstallPlan, provision
from k2scale.builds.index.files import File, list_files
from k2scale.builds.index.flavours import Flavour, TargetGpu, cuda_of_torch
from k2scale.builds.index.settings import IndexSettings, read_settings
from k2scale.builds.index.wheels import Wheel, choose_wheel, why_no_wheel
from k2scale.builds.requirements import is_pinned, needs_of, parse_requirement
from k2scale.builds.sources import Sources
from k2scale.chronology import build_order, nightly_date
from k2scale.errors import BadInputError, K2ScaleError, UnavailableError, unknown
from k2scale.probe.experiment import Build, release_flags
from k2scale.progress import Progress
from k2scale.records import Revision

_OWN_INSTALLATION = "To run on an installation of your own, give its interpreter as --python."
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Release:
    package: str
    version: Version
    files: Sequence[File]
    sources: Sources
    settings: IndexSettings
    card: TargetGpu | None

    @cached_property
    def wheel(self) -> Wheel | None:
        python = self.sources.python_version
        current = [file for file in self.files if not file.yanked]
        return choose_wheel(self.package, current, python) or choose_wheel(
            self.package, self.files, python
        )

    @property
    def yanked(self) -> bool:
        """Its publisher withdrew it, so it is taken only when named exactly (PEP 592)."""
        return self.wheel.file.yanked if self.wheel else all(file.yanked for file in self.files)

    @cached_property
    def origin(self) -> installed.Origin | None:
        """Read from the chosen wheel or, failing that, from another of this release."""
        if self.package != "k2":
            return None
        identities = [self.wheel.identity] if self.wheel else []
        if not self.wheel or self.wheel.file.sha256:
            identities += [file.sha256 for file in self.files if file.sha256]
        return next(filter(None, map(k2_quirks.known_origin, identities)), None)

    @property
    def commit(self) -> str | None:
        return self.origin.commit if self.origin else None

    @cached_property
    def date(self) -> str | None:
        """When it was published or, where a folder or page does not say, when it was built."""
        chosen = self.wheel.file.uploaded if self.wheel else None
        uploaded = chosen or min(filter(None, (file.uploaded for file in self.files)), default=None)
        if uploaded:
            return f"{uploaded[:19]}+00:00"
        return nightly_date(self.version) or (self.origin.commit_date if self.origin else None)

    @cached_property
    def age(self) -> tuple[object, ...]:
        """Larger is newer. Equal for the flavours of one nightly, whenever each was uploaded."""
        date = nightly_date(self.version) if self.flavour else None
        return build_order(self.package, self.version.public, date or self.date)

    @cached_property
    def order(self) -> tuple[object, ...]:
        """By age, and within one release by torch and then CUDA."""
        flavour, none = self.flavour, Version("0")
        stack = (flavour.torch, flavour.toolkit or none) if flavour else (none, none)
        return self.age, stack, self.version

    @cached_property
    def flavour(self) -> Flavour | None:
        return Flavour.of(self.version)

    @cached_property
    def built_for(self) -> Flavour | None:
        """Its flavour, or for an indexed k2 the same facts from its compiled module."""
        origin = self.origin
        if self.flavour or not origin or not origin.torch:
            return self.flavour
        cuda = Version(origin.cuda) if origin.cuda else None
        return Flavour("cuda" if cuda else "cpu", cuda, Version(origin.torch))

    @cached_property
    def torch(self) -> Flavour | None:
        """The build of torch that it would be installed with."""
        if self.package == "torch":
            version = self.version
        elif self.built_for:
            version = k2_quirks.torch_pin(needs_of(self.sources)) or self.built_for.torch
        else:
            return None
        torch = Flavour.of_torch(version)
        # Asking the index takes a request for each torch, so a build for the CPU does without.
        cuda_matters = self.sources.device != "cpu" or (self.flavour and self.flavour.cuda)
        if cuda_matters and not version.local:
            return replace(torch, toolkit=cuda_of_torch(version, self.settings))
        return torch

    @cached_property
    def refuses_needs(self) -> bool:
        """--needs asks for a torch that it cannot load."""
        built, needs = self.built_for, needs_of(self.sources)
        if built is None:
            return False
        if not self.flavour and (pin := k2_quirks.torch_pin(needs)):
            return pin.release[:2] != built.torch.release[:2]
        wanted = [need.specifier for need in needs if need.name == "torch"]
        return not all(
            specifier.contains(built.torch_build, prereleases=True) for specifier in wanted
        )

    @property
    def names_no_torch(self) -> bool:
        """The earliest wheels have no `version` module, and declare any torch."""
        return bool(self.origin and not self.origin.commit and not self.built_for)

    @cached_property
    def problem(self) -> str | None:
        """Completes the sentence "This release ...", if it cannot be installed or cannot run."""
        if self.wheel is None:
            return why_no_wheel(self.package, self.files, self.sources.python_version)
        built, needs = self.built_for, needs_of(self.sources)
        if self.names_no_torch and not k2_quirks.torch_pin(needs) and not self.version.local:
            return k2_quirks.NO_TORCH
        if (
            self.origin
            and str(self.version) in k2_quirks.LINK_THE_DRIVER
            and not TargetGpu.of("cuda")
        ):
            return "cannot be imported without NVIDIA's driver"
        if built and self.refuses_needs:
            return f"was built against torch {built.torch_build}, which --needs rules out"
        if built and built.torch.is_devrelease and not any(need.name == "torch" for need in needs):
            return f"pins torch {built.torch}, a nightly build that no index keeps"
        return self.torch_problem

    @cached_property
    def torch_problem(self) -> str | None:
        """It must link against the torch that it gets, and on a card both must have kernels."""
        torch = self.torch
        if torch is None:
            return None
        built = self.built_for or torch
        difference = "C++ ABI" if built.has_cxx11_abi != torch.has_cxx11_abi else None
        if self.sources.device != "cpu":
            if built.platform != "cuda" or torch.platform != "cuda":
                return "was built without CUDA"
            if self.card and (
                reason := self.card.why_unusable(built) or self.card.why_unusable(torch)
            ):
                return reason
            if built.cuda and torch.cuda and built.cuda.major != torch.cuda.major:
                difference = "CUDA"
        return difference and (
            f"is built against torch {built.torch_build}, but would get {torch.torch_build}, of "
            f"another {difference} (give --needs torch=={built.torch_build}, and a page that has "
            "it as --find-links)"
        )

    @property
    def fit(self) -> tuple[bool, ...]:
        """Larger for a flavour that suits the device, its torch and the driver better."""
        flavour = self.flavour
        cuda = flavour and flavour.cuda
        return (
            not self.problem,
            not flavour or flavour.platform == self.sources.device.partition(":")[0],
            not flavour or flavour.platform in ("cpu", "cuda"),
            not cuda or not self.torch or self.torch.cuda in (cuda, None),
            not cuda or not self.card or cuda <= self.card.driver_cuda,
        )

    def candidate(self, extras: Iterable[str] = (), advice: str = _OWN_INSTALLATION) -> Candidate:
        revision = Revision(str(self.version), self.commit, self.date, self.problem or "")

        def install(progress: Progress) -> Build:
            if self.problem or self.wheel is None:
                raise UnavailableError(f"{self.package} {self.version} {self.problem}. {advice}")
            if self.yanked:
                progress.note(f"{self.package} {self.version} was yanked by its publisher.")
            on_gpu = self.sources.device.startswith("cuda")
            needs = needs_of(self.sources)
            plan = InstallPlan(self.package, revision, self.wheel, needs, on_gpu, frozenset(extras))
            build = provision(plan, self.settings, progress)
            flags = self._flags(self.wheel, plan.extras)
            return replace(build, info=replace(build.info, flags=flags))

        return Candidate(self.package, revision, install, self.problem)

    def _flags(self, wheel: Wheel, extras: Iterable[str]) -> list[str]:
        sources, needs = self.sources, needs_of(self.sources)
        named = [parse_requirement(text, "--with") for text in sources.requirements]
        if sources.find_links or any(need.url for need in (*named, *needs)):
            return []
        name = self.package + (f"[{','.join(sorted(extras))}]" if extras else "")
        flags = release_flags(name, str(self.version), wheel.python)
        if name == "k2" and sources.python_version:
            flags += ["--python-version", sources.python_version]
        flags += (word for need in needs for word in ("--needs", str(need)))
        return [*flags, "--nightly"] if sources.nightly else flags


def usable_of(releases: Iterable[Release]) -> list[Release]:
    return [release for release in releases if not release.problem]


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
        nightly = sources.nightly and package == "k2"
        pages = [k2_quirks.nightly_page(sources.device)] if nightly else []
        listing = list_files(package, settings, max_age, pages)
        by_version: dict[Version, list[File]] = {}
        for text, files in listing.files.items():
            with contextlib.suppress(InvalidVersion):
                by_version.setdefault(Version(text), []).extend(files)
        card = TargetGpu.of(sources.device)
        releases = [
            Release(package, v, files, sources, settings, card) for v, files in by_version.items()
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

    def matching(self, name: str) -> list[Release]:
        """The releases with this version, in any flavour unless it names one, or this commit."""
        with contextlib.suppress(InvalidVersion):
            version = Version(name)
            same = [release for release in self.unordered if release.version == version]
            if not version.local and all(release.problem for release in same):
                same = [
                    release
                    for release in self.unordered
                    if Version(release.version.public) == version
                ]
            if same:
                return same
        if not re.fullmatch(r"[0-9a-f]{6,40}", name.lower()):
            return []
        prefix = name.lower()
        same = [release for release in self.releases if (release.commit or "").startswith(prefix)]
        return [release for release in same if release.version.public == same[0].version.public]

    def named(self, name: str) -> Release | None:
        same = self.matching(name)
        return self.newest(same) if same else None

    def satisfying(self, requirement: Requirement) -> Release | None:
        """As pip chooses: the newest that installs, and a pre-release only as a last resort."""
        specifier = requirement.specifier
        admits = partial(specifier.contains, prereleases=True)
        fitting = [release for release in self.unordered if admits(release.version)]
        current = [release for release in fitting if not release.yanked]
        if fitting and not current and not is_pinned(requirement):
            raise BadInputError(
                f"Every release that fits {requirement} was yanked. To take one all the same, "
                f"name it exactly, as in {self.package}=={self.newest(fitting).version}."
            )
        current = current or fitting
        final = [release for release in current if not release.version.is_prerelease]
        if final and self.package != "k2" and not specifier.prereleases:
            return self.newest(final)
        return self.newest(current) if current else None

    def newest(self, releases: Sequence[Release]) -> Release:
        """The last that runs here, in the flavour that suits best. If none runs, the nearest."""
        self.check_needs(releases)

        def suitability(release: Release) -> tuple[object, ...]:
            return bool(release.wheel), release.fit, release.order

        def preference(release: Release) -> tuple[object, ...]:
            # A wheel that names no torch seems to suit any, so it comes last.
            runs = not release.problem
            return bool(release.wheel), not release.names_no_torch, runs, release.order

        flavoured = [release for release in releases if release.flavour]
        suited = max(flavoured, key=suitability, default=None)
        choices = [release for release in releases if release is suited or not release.flavour]
        return max(choices, key=preference)

    def check_needs(self, releases: Sequence[Release]) -> None:
        known = [release for release in releases if release.wheel and not release.names_no_torch]
        if known and all(release.refuses_needs for release in known):
            torches = sorted({release.built_for.torch for release in known if release.built_for})
            wanted = " ".join(str(need) for need in needs_of(self.sources) if need.name == "torch")
            raise BadInputError(
                f"None of these {self.package} wheels was built for --needs {wanted}. There are "
                f"wheels for torch {', '.join(map(str, torches))}; `k2scale versions` lists them."
            )

    def candidate(self, release: Release, extras: Iterable[str] = ()) -> Candidate:
        """If the device or its torch rules it out, its refusal names a build that would run."""
        if release.problem and release.problem == release.torch_problem:
            return release.candidate(extras, self._what_would_run or _OWN_INSTALLATION)
        return release.candidate(extras)

    @cached_property
    def _what_would_run(self) -> str | None:
        current = [release for release in self.releases if release.wheel and not release.yanked]
        flag = "--k2 " if self.package == "k2" else f"--with {self.package}=="
        if usable := usable_of(current):
            return f"{flag}{self.newest(usable).version} would run."
        card = TargetGpu.of(self.sources.device)
        for release in reversed(current):
            flavour = release.flavour
            if card and flavour and not card.why_unusable(flavour):
                return (
                    f"{flag}{release.version} --needs torch=={flavour.torch_build} would run, "
                    "given a page that has that torch as --find-links."
                )
        if self.sources.nightly or self.package != "k2":
            return None
        suited = f", for this card and the driver's CUDA {card.driver_cuda}" if card else ""
        return f"--nightly chooses a build from k2's own wheel page{suited}."

    def not_found(self, name: str) -> K2ScaleError:
        usable = usable_of(self.releases) or self.releases
        numbers = tuple(map(int, re.findall(r"\d{1,18}", name)))
        older = [release for release in usable if release.version.release <= numbers]
        nearest = (older or usable)[-1].version
        error = unknown(f"{self.package} version", name, [str(nearest)])
        if self.failures:
            return UnavailableError(f"{error} The list is incomplete: {self.failures[0]}")
        more = "--nightly or " if self.package == "k2" and not self.sources.nightly else ""
        return BadInputError(
            f"{error} `k2scale versions` lists them, and {more}--find-links adds more."
        )
