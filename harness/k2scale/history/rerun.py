"""Commands to print: the one that would settle an unknown answer, or go on with a bisection."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from k2scale.builds.sources import Sources
from k2scale.findings.missing import Missing, Remedy
from k2scale.probe.experiment import Experiment

_ADVICE = {
    Remedy.MEND: "Once that is mended, run",
    Remedy.TRACE: "Mend that and run it again, or leave out predicted limits with",
    Remedy.BUDGET: "To settle it with a larger budget, run",
    Remedy.QUIET: "To settle it, use a quieter machine or another size, and run",
    Remedy.GRADUAL: "To find the small steps, add a lower --min-effect to",
    Remedy.ACCEPT: "If that line is harmless, add --accept with its function to",
    Remedy.COMPARE: "To settle it, name an earlier build that installs, and the new one, in",
}


@dataclass(frozen=True)
class CommandLine:
    name: str
    words: Sequence[str]
    experiment: Experiment
    """It gives the options, the device and the budget."""

    def __str__(self) -> str:
        return self.experiment.command(self.name, *self.words)

    def explain(self, missing: Sequence[Missing]) -> list[str]:
        """What is missing, and after each kind of it the command that would settle it."""
        sentences: list[str] = []
        for remedy in dict.fromkeys(gap.remedy for gap in missing):
            sentences += dict.fromkeys(gap.sentence for gap in missing if gap.remedy is remedy)
            sentences.append(self._advice(remedy))
        return sentences

    def _advice(self, remedy: Remedy) -> str:
        command = self
        if remedy is Remedy.TRACE and self.name == "bisect":
            remedy = Remedy.MEND
        elif remedy is Remedy.TRACE:
            command = replace(self, words=[*self.words, "--no-trace"])
        elif remedy is Remedy.COMPARE:
            command = replace(self, name="compare", words=self._words_for_compare())
        elif remedy is Remedy.BUDGET:
            limits = self.experiment.limits
            doubled = replace(
                limits,
                memory_bytes=2 * limits.memory_bytes,
                timeout_seconds=2 * limits.timeout_seconds,
            )
            command = replace(self, experiment=replace(self.experiment, limits=doubled))
        return f"{_ADVICE[remedy]}: {command}"

    def _words_for_compare(self) -> list[str]:
        """It takes the flags of `watch`, but for --path."""
        pairs = itertools.pairwise(["", *self.words])
        return [pair[1] for pair in pairs if "--path" not in pair] + ["--base", "A", "--head", "B"]


def flag_words(flags: Mapping[str, object]) -> list[str]:
    """A list repeats its flag, True gives the flag alone, and None or False leaves it out."""
    words: list[str] = []
    for flag, given in flags.items():
        for value in filter(None, given if isinstance(given, list | tuple) else [given]):
            words += [flag] if value is True else [flag, str(value)]
    return words


def source_flags(sources: Sources) -> dict[str, object]:
    return {
        "--package": None if sources.package == Sources.package else sources.package,
        "--repo": sources.repo,
        "--branch": sources.branch,
        "--build": sources.build_command,
        "--path": sources.paths,
        "--needs": sources.needs,
        "--find-links": sources.find_links,
        "--python-version": sources.python_version,
        "--nightly": sources.nightly,
    }
