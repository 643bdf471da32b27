"""Find the size at which k2 and other sparse graph libraries overflow or run out of memory."""

# Nothing is imported here, not even `typing`: until cli.main runs, Ctrl-C gives a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from k2scale.api import *
    from k2scale.builds.sources import Sources
    from k2scale.errors import BadInputError, K2ScaleError, UnavailableError
    from k2scale.findings.change import BuildComparison, Change, Round
    from k2scale.headroom import Batching, Headroom
    from k2scale.history.commands import *
    from k2scale.probe.experiment import Build
    from k2scale.progress import Progress
    from k2scale.records import *
    from k2scale.search.find import Effort
    from k2scale.sweep.tasks import Failed

__version__ = "0.1.0"
__all__ = [
    "BadInputError",
    "Batching",
    "Bisection",
    "Build",
    "BuildComparison",
    "Change",
    "Effort",
    "Failed",
    "Guard",
    "Headroom",
    "K2ScaleError",
    "Limit",
    "Onset",
    "Outcome",
    "Probe",
    "Progress",
    "Rehearsal",
    "Round",
    "Site",
    "Sources",
    "Trace",
    "UnavailableError",
    "Verdict",
    "__version__",
    "bisect",
    "check_graph",
    "compare",
    "examine_machine",
    "exec_in_build",
    "explain_log",
    "find_headroom",
    "find_limit",
    "get_build",
    "get_builds",
    "list_cache",
    "list_versions",
    "list_workloads",
    "load_results",
    "make_experiment",
    "measure_machine",
    "measure_scaling",
    "profile_memory",
    "prune_cache",
    "run_overview",
    "run_probe",
    "sweep_headroom",
    "sweep_limits",
    "sweep_probes",
    "sweep_scaling",
    "sweep_traces",
    "trace_experiments",
    "trace_workload",
    "watch",
    "write_report",
]

_HOMES = (
    "api",
    "errors",
    "records",
    "search.find",
    "sweep.tasks",
    "findings.change",
    "history.commands",
    "headroom",
)


def __getattr__(name: str) -> object:
    # Imported on first use: a probe's process loads this package too, and needs none of the API.
    from importlib import import_module

    for home in _HOMES if name in __all__ else ():
        if found := getattr(import_module(f"k2scale.{home}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
