"""The axes of a workload, and its runs at any point of them."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from k2scale.errors import BadInputError
from k2scale.formulas import Point
from k2scale.probe.catalog import convert_options, find_workload, is_shipped
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import SMALL_VALUES, Prober
from k2scale.records import Options, Outcome, Probe

SIZE = "size"
# A smaller option, such as the length of a context, is more likely a power than a cap.
_LEAST_CAP = 64


@dataclass(frozen=True)
class Space:
    size_name: str
    """What formulas call the size: the option that it sets, if it sets one."""
    axes: list[str]
    """The size comes first."""
    point: dict[str, int]
    """The axes, and the other large options. Those vary too, as they may cap an axis."""
    fixed: Options

    @staticmethod
    def of(workload: Declaration, options: Options, size: int) -> Space:
        settings = {**workload.options, **options}
        axes, whole = _axes(workload, settings), _whole_numbers(workload, settings)
        size_name, listing = axes[0], list_axes(workload, options)
        if options.get(size_name, size) != size:
            raise BadInputError(f"--size sets {size_name}, so drop --set {size_name}. {listing}")
        for name in axes[1:]:
            if type(settings[name]) is not int or settings[name] < 0:
                raise BadInputError(f"{name} must be a whole number from 0 up. {listing}")
        has_caps = _named_axes(workload, settings) is None
        caps = [name for name in whole if has_caps and settings[name] >= _LEAST_CAP]
        point = {**{name: settings.get(name, size) for name in (*axes, *caps)}, size_name: size}
        return Space(size_name, axes, point, {k: v for k, v in options.items() if k not in point})

    @staticmethod
    def along_size(workload: Declaration, options: Options, size: int, every_axis: bool) -> Space:
        """For a command that chooses the sizes itself. It takes any options that a probe takes."""
        settings = {**workload.options, **options}
        size_name, *others = _axes(workload, settings)
        options = {name: value for name, value in options.items() if name != size_name}
        if every_axis and all(
            type(settings[name]) is int and settings[name] >= 0 for name in others
        ):
            return Space.of(workload, options, size)
        return Space(size_name, [size_name], {size_name: size}, options)

    def moved(self, axis: str, value: int) -> Space:
        return Space(self.size_name, self.axes, {**self.point, axis: value}, self.fixed)

    @property
    def varied(self) -> list[str]:
        """An axis at 0 often turns a part of the operation off, so it has laws of its own there."""
        return [name for name, value in self.point.items() if value]

    @property
    def held(self) -> Options:
        """The options that its laws hold for."""
        return {**self.fixed, **{name: 0 for name, value in self.point.items() if not value}}

    @property
    def options(self) -> Options:
        """Those of a probe at its own point."""
        return {**self.fixed, **self.options_at(self.point)}

    def options_at(self, point: Point) -> Options:
        return {name: value for name, value in point.items() if name != self.size_name}

    def prober_at(self, prober: Prober, point: Point, check: bool = False) -> Prober:
        return prober.with_options(self.options_at(point), check)

    def find_smallest(self, prober: Prober) -> dict[str, int]:
        """The least of each that the workload accepts, while the others are as asked."""
        if prober.workload.command:
            return self._find_smallest_by_running(prober)

        def smallest(name: str) -> int:
            def is_accepted(value: int) -> bool:
                return not self.prober_at(prober, {**self.point, name: value}).objection()

            if name == self.size_name or is_accepted(1):
                return prober.smallest if name == self.size_name else 1
            return bisect.bisect_left(range(self.point[name]), True, lo=1, key=is_accepted)

        return {name: smallest(name) for name in self.varied}

    def _find_smallest_by_running(self, prober: Prober) -> dict[str, int]:
        """Each axis comes down in turn, from the first small point that a script accepts."""

        @functools.cache
        def run(*values: int) -> Probe:
            point = {**self.point, **dict(zip(self.varied, values, strict=True))}
            return self.prober_at(prober, point).probe(point[self.size_name])

        def is_accepted(point: Point) -> bool:
            return run(*point.values()).outcome is not Outcome.ERROR

        points = [{n: min(self.point[n], most) for n in self.varied} for most in SMALL_VALUES]
        least = next(filter(is_accepted, points), None)
        if least is None:
            least = {name: self.point[name] for name in self.varied}
            small, asked = run(*points[-1].values()), run(*least.values())
            if asked.outcome is Outcome.ERROR and asked.evidence.wording == small.evidence.wording:
                raise BadInputError(
                    f"The command fails at every size that was tried. {asked.evidence.summary}\n"
                    + (asked.evidence.stderr or asked.evidence.exception or "").rstrip()
                )
        for name in self.varied:
            below = (value for value in SMALL_VALUES if value < least[name])
            least[name] = next((v for v in below if is_accepted({**least, name: v})), least[name])
        return least


def load_declaration(build: Build, experiment: Experiment) -> tuple[Declaration, Options]:
    """A stored answer should need no run, so only a user's own rules for options are loaded."""
    workload = find_workload(experiment.workload)
    has_own_rules = "check_options" in workload.functions and not is_shipped(workload)
    if has_own_rules or workload.form_axes(experiment.options) or not workload.states_its_options:
        with Prober(build, replace(experiment, store=None)) as prober:
            return prober.workload, prober.options
    return workload, convert_options(workload, experiment.options)


def check_axes(workload: Declaration, given: Mapping[str, Any]) -> None:
    """Refuse an unknown option or a bad value before a build is installed."""
    try:
        if workload.states_its_options:
            convert_options(workload, given)
    except BadInputError as error:
        raise BadInputError(f"{error}\n{list_axes(workload, {})}") from None


def list_axes(workload: Declaration, options: Options) -> str:
    size_name, *others = _axes(workload, {**workload.options, **options})
    size = SIZE if size_name == SIZE else f"{SIZE} (which sets {size_name})"
    return f"The axes of {workload.name} are: {', '.join([size, *others])}."


def _whole_numbers(workload: Declaration, settings: Options) -> list[str]:
    values = settings if workload.command else workload.options
    return [name for name in dict.fromkeys(workload.option_names) if type(values.get(name)) is int]


def _named_axes(workload: Declaration, settings: Options) -> tuple[str, ...] | None:
    return workload.form_axes(settings) or workload.axes


def _axes(workload: Declaration, settings: Options) -> list[str]:
    whole = _whole_numbers(workload, settings)
    size_name = settings["grow"] if settings.get("grow") in whole else SIZE
    usual = workload.choices.get("grow", whole) if size_name != SIZE else whole
    declared = _named_axes(workload, settings)
    named = usual if declared is None else declared
    if stray := next((name for name in named if name not in (*whole, SIZE)), None):
        raise BadInputError(
            f"AXES in {workload.name} names {stray!r}, which is no option with an integer as its "
            f"default. Those are: {', '.join(whole) or 'none'}."
        )
    return list(dict.fromkeys([size_name, *(name for name in named if name != SIZE)]))
