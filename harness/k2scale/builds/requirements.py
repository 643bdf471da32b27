"""Checking the build flags, before anything slow starts."""

from __future__ import annotations

from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name

from k2scale.builds.index.files import File
from k2scale.builds.index.settings import as_url, local_path
from k2scale.builds.index.wheels import check_python_version
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError


def parse_requirement(text: str, flag: str) -> Requirement:
    """Read a requirement as pip does. A wheel's path or URL becomes `name @ URL`."""
    spelled = text
    if text.endswith(".whl") and (Path(text).exists() or "@" not in text.partition("/")[0]):
        file = File(as_url(text))
        path = local_path(file.url)
        if path and not path.is_file():
            raise BadInputError(f"{flag} {text!r}: there is no such file.")
        if file.release is None:
            raise BadInputError(
                f"{flag} {text!r} is not named like a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl."
            )
        spelled = f"{file.release[0]} @ {file.url}"
    try:
        requirement = Requirement(spelled)
    except InvalidRequirement as error:
        raise BadInputError(
            f"{flag} {text!r} is not a requirement. Give one such as scipy==1.9.1, or a wheel's "
            "path. For a source tree, use --repo and --build."
        ) from error
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def is_pinned(requirement: Requirement) -> bool:
    """It admits one version only."""
    return any(
        specifier.operator in ("==", "===") and "*" not in specifier.version
        for specifier in requirement.specifier
    )


def needs_of(sources: Sources) -> list[Requirement]:
    return [parse_requirement(text, "--needs") for text in sources.needs]


def check_sources(sources: Sources) -> None:
    check_python_version(sources.python_version)
    needs_of(sources)
    try:
        canonicalize_name(sources.package, validate=True)
    except InvalidName as error:
        raise BadInputError(
            f"--package {sources.package!r} is not a package's name. Give one such as scipy."
        ) from error
    takes_default = not (sources.repo or sources.pythons or sources.requirements)
    named = [parse_requirement(text, "--with").name for text in sources.requirements]
    if sources.nightly and not (sources.k2 or "k2" in [*named, takes_default and sources.package]):
        raise BadInputError("--nightly adds k2's own wheels, but these flags take none. Drop it.")
    of_repo = {"--build": sources.build_command, "--branch": sources.branch}
    for flag, value in {**of_repo, "--commit": sources.commits, "--path": sources.paths}.items():
        if value and not sources.repo:
            raise BadInputError(f"{flag} needs --repo: the repository whose commits to build.")
