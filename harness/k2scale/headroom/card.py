"""The runs behind a question about a card: on the CPU, and on the card if there is one here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from k2scale.errors import UnavailableError
from k2scale.findings.answer import Answer
from k2scale.findings.card import ANY_CARD, CardConfiguration
from k2scale.findings.card_memory import CardModel
from k2scale.findings.configuration import Configuration
from k2scale.headroom.runs import settle_overflows, stored_probes
from k2scale.predict.axes.space import Space
from k2scale.predict.stand_in import stand_in
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment, default_memory
from k2scale.probe.machine import find_gpu
from k2scale.probe.prober import Prober
from k2scale.probe.reuse import was_disturbed
from k2scale.records import Basis


def on_host(
    workload: Declaration, experiment: Experiment, space: Space
) -> tuple[Experiment, Space]:
    """What the CPU runs for them."""
    fixed = stand_in(workload, replace(experiment, options=space.fixed)).options
    return stand_in(workload, experiment), replace(space, fixed=dict(fixed))


def for_card(known: Configuration, experiment: Experiment) -> CardConfiguration:
    """`known` has the card's memory model, and the laws that the CPU showed."""
    model = known.memory_model
    host_model = model.host if isinstance(model, CardModel) else model
    return CardConfiguration(
        known.point,
        experiment.limits.gpu_memory_bytes or bytes_of_own_card(experiment) or ANY_CARD,
        known.laws,
        known.probes,
        memory_model=model,
        host=Configuration(known.point, ANY_CARD, known.laws, memory_model=host_model),
    )


def settle_card(
    known: CardConfiguration,
    build: Build,
    experiment: Experiment,
    workload: Declaration,
    space: Space,
    libraries: Sequence[str],
    may_trace: bool,
) -> CardConfiguration:
    host_experiment, host_space = on_host(workload, experiment, space)
    host = replace(known.host, probes=stored_probes(build, host_experiment, workload, host_space))
    known = _probed_on_card(replace(known, host=host), build, experiment)
    # No run on the CPU could clear a limit of the card.
    if known.basis is Basis.MEASURED or any(bound.card_limit for bound in known.broken):
        return known
    may_trace = may_trace and known.memory is not Answer.FAIL
    host = settle_overflows(
        host, build, host_experiment, host_space, libraries, experiment, may_trace
    )
    return replace(known, host=host, trace=host.trace, why_untraced=host.why_untraced)


def bytes_of_own_card(experiment: Experiment) -> int:
    try:
        return find_gpu(experiment.device).total_bytes
    except UnavailableError:
        return 0


def _probed_on_card(
    known: CardConfiguration, build: Build, experiment: Experiment
) -> CardConfiguration:
    card_bytes = bytes_of_own_card(experiment)
    if not card_bytes or known.least_bytes > card_bytes or known.basis is Basis.MEASURED:
        return known
    limits = replace(experiment.limits, memory_bytes=default_memory())
    with Prober(build, replace(experiment, limits=limits)) as prober:
        probe = prober.probe(known.point[known.laws.axes[0]])
    if not probe.workload_loaded or was_disturbed(probe):
        experiment.progress.note(f"The card here could not probe it. {probe.evidence.summary}")
        return known
    return replace(known, probes=[*known.probes, probe])
