"""The laws and the replays of configurations: stored, or else found by small runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from k2scale.errors import BadInputError
from k2scale.findings.card import ANY_CARD, CardConfiguration
from k2scale.findings.card_memory import CardModel
from k2scale.findings.configuration import Configuration
from k2scale.findings.memory import MemoryModel
from k2scale.headroom.runs import Question
from k2scale.predict import open_tracer
from k2scale.predict.axes.space import Space, list_axes
from k2scale.predict.background import beside
from k2scale.predict.memory import model_card, model_space
from k2scale.predict.runs import METHOD
from k2scale.probe.catalog import describe_workload
from k2scale.probe.experiment import Experiment
from k2scale.probe.machine import bytes_of_card, this_machine
from k2scale.probe.reuse import Dependencies
from k2scale.records import Laws


def gather(question: Question, spaces: Sequence[Space]) -> list[Configuration]:
    """All that is known of each space's point, before it is run."""
    experiment, workload = question.experiment, question.workload

    def model_all(own: Experiment) -> list[MemoryModel | str]:
        model = model_card if for_a_card else model_space
        return [model(question.build, own, workload, space) for space in spaces]

    for_a_card = experiment.device != "cpu"
    await_models = beside(model_all, question.for_replays)
    on_cpu = list(map(question.on_host, spaces))
    found = dict(_laws(on_cpu[0][0], [space for _, space in on_cpu]))
    laws = [found[repr(space.held)] for _, space in on_cpu]
    for space in (space for space in spaces if space.held == spaces[0].held):
        for name, least in laws[0].smallest.items():
            if space.point[name] < least and not workload.command:  # Its least is a guess.
                raise BadInputError(
                    f"{name} is {space.point[name]:,}, but {workload.name} needs at least "
                    f"{least:,}. {list_axes(workload, space.options)}"
                )
    experiment.progress.doing("Recording its allocations")
    known = [
        Configuration(
            space.point,
            experiment.limits.memory_bytes,
            own,
            question.stored_probes(space),
            memory_model=model,
        )
        for space, own, model in zip(spaces, laws, await_models(), strict=True)
    ]
    return [_for_card(own, experiment) if for_a_card else own for own in known]


def _for_card(known: Configuration, experiment: Experiment) -> CardConfiguration:
    """`known` has the card's memory model, and the laws that the CPU showed."""
    model = known.memory_model
    host_model = model.host if isinstance(model, CardModel) else model
    return CardConfiguration(
        known.point,
        experiment.limits.gpu_memory_bytes or bytes_of_card(experiment.device) or ANY_CARD,
        known.laws,
        known.probes,
        memory_model=model,
        host=Configuration(known.point, ANY_CARD, known.laws, memory_model=host_model),
    )


def _laws(question: Question, spaces: Sequence[Space]) -> Iterator[tuple[str, Laws]]:
    build, experiment, libraries = question.build, question.experiment, question.libraries
    inputs = Dependencies(build, question.workload, {})
    store = None if experiment.fresh else experiment.store
    stored = store.read(Laws, containing=build.info.key) if store else []
    with open_tracer(build, [experiment], libraries) as process:
        for key, space in {repr(own.held): own for own in reversed(spaces)}.items():
            held = describe_workload(question.workload, space.held)
            wanted = build.info.key, held.key, this_machine().id, METHOD, sorted(libraries)
            alike = (
                laws
                for laws in reversed(stored)
                if laws.identity == wanted and set(laws.smallest) == set(space.varied)
            )
            laws = next((laws for laws in alike if inputs.unchanged(laws.dependencies)), None)
            if laws is None:
                # Only now, as it imports scipy.
                from k2scale.predict.axes.study import study_overflows

                laws = study_overflows(process, experiment, space, libraries)
            yield key, laws
