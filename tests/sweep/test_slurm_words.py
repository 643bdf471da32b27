import pytest

from k2scale.sweep.slurm.commands import JobEnding, parse_minutes, tell_ending

CANCELLED = "slurmstepd: error: *** JOB 7 ON node CANCELLED AT 2024-01-01T00:00:00{} ***"


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("90", 90),
        ("1:01", 2),
        ("1:30:00", 90),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("1-00:00:01", 1441),
        ("infinite", None),
    ],
)
def test_times_are_read_as_sbatch_reads_them(text, minutes):
    assert parse_minutes(text) == minutes


@pytest.mark.parametrize(
    ("state", "log", "ending"),
    [
        ("OUT_OF_MEMORY", "", JobEnding.OUT_OF_MEMORY),
        ("NODE_FAIL", "", JobEnding.NODE_FAILURE),
        ("FAILED", "No module named k2scale", JobEnding.FAILED),
        (None, "error: Detected 1 oom_kill event in StepId=7.batch.", JobEnding.OUT_OF_MEMORY),
        (None, CANCELLED.format(" DUE TO TIME LIMIT"), JobEnding.TIME_LIMIT),
        (None, CANCELLED.format(" DUE TO PREEMPTION"), JobEnding.PREEMPTED),
        (None, CANCELLED.format(""), JobEnding.CANCELLED),
    ],
)
def test_an_ending_is_told_from_the_state_or_else_the_log(state, log, ending):
    assert tell_ending(state, log) is ending
