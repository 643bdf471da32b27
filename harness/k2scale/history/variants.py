"""The workloads and options that `compare` and `watch` take when none is named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from k2scale.probe.catalog import share_options
from k2scale.probe.experiment import Experiment, parse_settings

_OF_GRAPHS = "index-ragged", "index-skewed", "index-fsa", "compose-hlg", "compose-lg"


class Costs(Enum):
    """How far a workload's time, instructions and memory are compared."""

    NONE = "none"
    """Its shape only serves to meet a limit, and another variant runs the same code."""
    ALONG_SIZE = "size"
    IN_EVERY_AXIS = "axes"


@dataclass(frozen=True)
class GateWorkload:
    """A workload with its options."""

    workload: str
    options: Mapping[str, str] = field(default_factory=dict)
    largest: int | None = None
    """Where probing stops, unless the user says otherwise. Traces look beyond it."""
    costs: Costs = Costs.IN_EVERY_AXIS
    is_default: bool = False
    """The user named no workload."""

    @property
    def has_own_shape(self) -> bool:
        """`--set` and `--from` are meant for compose and index, and would make nonsense of it."""
        return self.is_default and self.workload not in _OF_GRAPHS

    def applied_to(self, template: Experiment) -> Experiment:
        return replace(template, workload=self.workload, options=self.options)


def _variant(label: str, largest: int, costs: Costs = Costs.NONE) -> GateWorkload:
    workload, *settings = label.split()
    return GateWorkload(workload, parse_settings(settings), largest, costs, is_default=True)


# A value is seen only if it grows with the size, so each axis that holds a limit has a variant.
# The other axes are small, which makes a trace quick and moves no limit out of its sight.
DEFAULT_VARIANTS = (
    _variant("index-ragged", 2**22, Costs.ALONG_SIZE),
    _variant("index-skewed", 2**20, Costs.ALONG_SIZE),
    _variant("index-fsa", 16, Costs.ALONG_SIZE),
    _variant("compose-hlg", 2**17, Costs.ALONG_SIZE),
    _variant("compose-hlg algorithm=device tokens=100", 2**17, Costs.ALONG_SIZE),
    _variant("intersect-dense frames=20 tokens=20 states=64", 1024, Costs.IN_EVERY_AXIS),
    _variant(
        "intersect-dense pruned=true frames=20 tokens=20 states=32 max_active=2000",
        512,
        Costs.ALONG_SIZE,
    ),
    _variant("rnnt-decode frames=20 tokens=20", 256, Costs.ALONG_SIZE),
    _variant("rnnt-loss frames=40 symbols=10 tokens=50", 512, Costs.IN_EVERY_AXIS),
    _variant("index-ragged axes=3", 2**20),
    _variant("compose-lg", 1024),
    _variant("compose-hlg topo=modified", 1024),
    _variant("intersect-dense grow=frames tokens=4 states=64", 16),
    _variant("intersect-dense grow=states frames=100 tokens=4", 16),
    _variant("intersect-dense grow=tokens frames=4 states=4", 16),
    _variant("intersect-dense pruned=true grow=frames tokens=4 states=3 arcs=10000", 16),
    _variant("rnnt-decode grow=frames batch=1 tokens=4 states=3 arcs=10000", 16),
    _variant("rnnt-decode grow=tokens batch=1 frames=30 context=4", 16),
    _variant("ctc-topo", 16),
    _variant("ctc-topo topo=modified", 16),
    _variant("serialize", 16),
    _variant("intersect-device matching=unsorted", 1024),
    _variant("nbest grow=paths batch=1 frames=50 states=2 arcs=2", 16),
    _variant("total-scores frames=1 states=1 arcs=1 longest=200", 16),
    _variant("remove-epsilon graph=word-loop", 16),
    _variant("swoosh", 16),
)


def choose_variants(
    workloads: Sequence[str], options: Mapping[str, str], is_traced: bool = True
) -> list[GateWorkload]:
    """Each workload with those of `options` that it has. With none named, the default ones."""
    shares = share_options(workloads or _OF_GRAPHS, options)
    if workloads:
        return [GateWorkload(name, own) for name, own in shares.items()]
    chosen: dict[object, GateWorkload] = {}
    for variant in DEFAULT_VARIANTS:
        own = {**variant.options, **shares.get(variant.workload, {})}
        # With no trace to look beyond the probes, the one that fills memory quickest goes on.
        largest = variant.largest if is_traced or variant.workload != "index-fsa" else None
        key = variant.workload, repr(sorted(own.items()))
        chosen.setdefault(key, replace(variant, options=own, largest=largest))
    return list(chosen.values())
