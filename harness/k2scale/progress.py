"""How long work tells its caller what it is doing."""

from __future__ import annotations

from k2scale.records import Probe


class Progress:
    """Receives reports on long work. This base class shows none of them."""

    def __enter__(self) -> Progress:
        """Work goes on inside the block, and results are shown outside it."""
        return self

    def __exit__(self, *_: object) -> None:
        """Clear whatever shows that work is going on."""

    def doing(self, activity: str) -> None:
        """Something slow has begun."""

    def note(self, text: str) -> None:
        """A line worth keeping."""

    def announce(self, text: str) -> None:
        """A line without which the result could be misread."""
        self.note(text)

    def probed(self, probe: Probe, reused: bool) -> None:
        """A probe ended, or was taken from the store."""
