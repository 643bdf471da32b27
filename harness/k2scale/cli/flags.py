"""The flags that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from k2scale.arguments import DEFAULT_RESULTS as DEFAULT_RESULTS
from k2scale.arguments import RunSettings
from k2scale.builds.sources import Sources
from k2scale.probe.experiment import parse_settings
from k2scale.progress import Progress
from k2scale.records import Budget
from k2scale.sweep import Placement


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the flat signature that Typer reads."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        group = parameter.annotation
        if isinstance(group, type) and dataclasses.is_dataclass(group):
            groups[parameter.name] = group
            flat += inspect.signature(group, eval_str=True).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        built = {
            name: group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
            for name, group in groups.items()
        }
        command(**values, **built)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat]
    call.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


OR_COMMAND = "Or end the line with a command: -- python decode.py --batch {size}"
WorkloadArgument = Annotated[
    str, typer.Argument(metavar="WORKLOAD", help=f"A workload's name or file. {OR_COMMAND}")
]
Workloads = Annotated[
    list[str],
    typer.Argument(metavar="WORKLOAD...", help=f"Workloads' names or files. {OR_COMMAND}"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON only, one object a line.")]
Results = Annotated[
    Path, typer.Option("--results", metavar="DIR", help="The store. New records go under local/.")
]
Libraries = Annotated[
    list[str] | None,
    typer.Option(
        "--library", metavar="NAME", help="Also trace this package, file or folder. Repeatable."
    ),
]
Size = Annotated[str, typer.Option(metavar="N", help="Such as 2048, 2^31, 2e9 or 35M.")]


def panel_flag(panel: str, name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel)


_build_flag = functools.partial(panel_flag, "Build")
_probe_flag = functools.partial(panel_flag, "Probes")
_sweep_flag = functools.partial(panel_flag, "Sweep")


@dataclass(frozen=True)
class EnvironmentFlags:
    """Where builds come from, and what they are installed with."""

    needs: Annotated[
        list[str] | None,
        _build_flag("--needs", "REQUIREMENT", "A further package for each build. Repeatable."),
    ] = None
    python_version: Annotated[
        str | None, _build_flag("--python-version", "X.Y", "The Python of a provisioned build.")
    ] = None
    find_links: Annotated[
        list[str] | None,
        _build_flag("--find-links", "DIR_OR_URL", "A further source of wheels, as in pip."),
    ] = None
    nightly: Annotated[
        bool, _build_flag("--nightly", None, "Also take today's k2 from its own wheel page.")
    ] = False
    repo: Annotated[
        str | None, _build_flag("--repo", "PATH_OR_URL", "Use this repository's commits.")
    ] = None
    build_command: Annotated[
        str | None,
        _build_flag("--build", "CMD", "Builds with {python} into {wheel_dir}. Default: pip wheel."),
    ] = None
    branch: Annotated[
        str | None, _build_flag("--branch", "NAME", "The branch of --repo. Default: its own.")
    ] = None

    def sources(self, device: str = "cpu", **choice: Any) -> Sources:
        """The fields are named as in `Sources`, which takes a list or None for a tuple."""
        return Sources(**vars(self), device=device, **choice)


@dataclass(frozen=True)
class BuildFlags(EnvironmentFlags):
    """Which builds to run on."""

    k2: Annotated[
        list[str] | None,
        _build_flag("--k2", "VERSION", "A published k2 build. Repeatable."),
    ] = None
    pythons: Annotated[
        list[str] | None,
        _build_flag("--python", "PATH", "Your own environment's interpreter, left untouched."),
    ] = None
    requirements: Annotated[
        list[str] | None,
        _build_flag("--with", "REQUIREMENT", "Another library to test. Repeatable, a build each."),
    ] = None
    commits: Annotated[
        list[str] | None,
        _build_flag("--commit", "REVISION", "A commit of --repo. Repeatable. Default: the tip."),
    ] = None


@dataclass(frozen=True)
class ProbeFlags:
    """The conditions of each probe."""

    assignments: Annotated[
        list[str] | None, _probe_flag("--set", "KEY=VALUE", "A workload option. Repeatable.")
    ] = None
    device: Annotated[str, _probe_flag("--device", "DEVICE", "cpu, cuda or cuda:N.")] = "cpu"
    memory: Annotated[
        str | None,
        _probe_flag("--memory", "6GiB", "Resident memory budget. Default: 80% of what is free."),
    ] = None
    gpu_memory: Annotated[
        str | None, _probe_flag("--gpu-memory", "16GiB", "Imitate a card of this size.")
    ] = None
    timeout: Annotated[float, _probe_flag("--timeout", "SECONDS", "Deadline of one probe.")] = (
        Budget.timeout_seconds
    )
    results: Results = DEFAULT_RESULTS
    fresh: Annotated[
        bool, _probe_flag("--fresh", None, "Measure again; don't reuse stored probes.")
    ] = False

    def settings(self, progress: Progress) -> RunSettings:
        return RunSettings(
            options=parse_settings(self.assignments or ()),
            device=self.device,
            memory=self.memory,
            gpu_memory=self.gpu_memory,
            timeout=self.timeout,
            results=self.results,
            fresh=self.fresh,
            progress=progress,
        )


@dataclass(frozen=True)
class RangeFlags:
    smallest: Annotated[
        str | None, typer.Option("--from", metavar="N", help="The smallest size to try.")
    ] = None
    largest: Annotated[
        str | None,
        typer.Option(
            "--to",
            metavar="N",
            help="The largest size to try. Default: where the largest count reaches 2^33.",
        ),
    ] = None


@dataclass(frozen=True)
class SweepFlags:
    """Where the searches run."""

    jobs: Annotated[
        int | None,
        _sweep_flag(
            "--jobs", "N", "Searches at once, as memory allows. Default: 1; on Slurm, all."
        ),
    ] = None
    slurm: Annotated[
        str | None, _sweep_flag("--slurm", "PARTITION", "Run each search as a Slurm job.")
    ] = None
    slurm_time: Annotated[
        str | None,
        _sweep_flag(
            "--slurm-time", "TIME", "Each job's time limit, as for sbatch. Default: 4 hours."
        ),
    ] = None
    slurm_options: Annotated[
        list[str] | None,
        _sweep_flag(
            "--slurm-option", "KEY=VALUE", "An sbatch option, such as account=x. Repeatable."
        ),
    ] = None

    def placement(self) -> Placement:
        return Placement(self.jobs, self.slurm, self.slurm_time, self.slurm_options or ())
