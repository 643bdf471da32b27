"""Which of two builds of a package is the newer."""

from __future__ import annotations

from datetime import datetime, timezone

from packaging.version import InvalidVersion, Version

NO_DATE = datetime.min.replace(tzinfo=timezone.utc)
_LAST = datetime.max.replace(tzinfo=timezone.utc)


def build_order(package: str, version: str, date: str | None) -> tuple[Version, datetime, Version]:
    """A sort key, oldest first: the version's number, and then the date."""
    try:
        parsed = Version(version)
    except InvalidVersion:
        parsed = Version("0")
    if package != "k2":
        return Version(parsed.public), parse_date(date), parsed
    # k2 keeps a number for the nightly builds on both sides of its release, so only dates tell:
    # 0.3.5.dev20210605 precedes 0.3.5, but 1.0 precedes 1.0.dev20210619.
    date = date or nightly_date(parsed)
    return Version(parsed.base_version), parse_date(date) if date else _LAST, parsed


def nightly_date(version: Version) -> str | None:
    """The day in a version such as 1.0.dev20210619."""
    try:
        day = datetime.strptime(str(version.dev), "%Y%m%d").date()
    except ValueError:
        return None
    return day.isoformat() if f"{day:%Y%m%d}" == str(version.dev) else None


def parse_date(text: str | None) -> datetime:
    """An ISO date or time, in UTC unless it says otherwise. Anything else is `NO_DATE`."""
    try:
        date = datetime.fromisoformat((text or "").replace("Z", "+00:00"))
    except ValueError:
        return NO_DATE
    return date if date.tzinfo else date.replace(tzinfo=timezone.utc)
