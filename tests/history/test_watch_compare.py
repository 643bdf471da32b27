import pytest

from k2scale.history.compare import worse_onset
from k2scale.records import Basis, Limit, Onset, Outcome


def limit(**sizes):
    onsets = [
        Onset(Outcome.OVERFLOW, size, Basis.DERIVED)
        if kind == "derived"
        else Onset(Outcome(kind), size)
        for kind, size in sizes.items()
    ]
    largest_ok = min(sizes.values(), default=10_001) - 1
    return Limit(None, 1, 10_000, largest_ok, onsets, tried=[], probes=0)


def behaving_like(found):
    def outcome_at(size):
        reached = [o for o in found.onsets if o.size <= size and o.basis is Basis.MEASURED]
        return reached[-1].outcome if reached else Outcome.OK

    return outcome_at


@pytest.mark.parametrize(
    ("old", "new", "size"),
    [
        (limit(overflow=1000), limit(overflow=999), 999),
        (limit(overflow=1000), limit(overflow=1001), None),
        (limit(), limit(wrong=5000), 5000),
        (limit(oom=1000), limit(oom=950), None),
        (limit(oom=1000), limit(oom=800), 800),
        (limit(timeout=1000), limit(timeout=700), None),
        (limit(timeout=1000), limit(timeout=500), 500),
        (limit(oom=1000), limit(timeout=900), None),
        (limit(overflow=1000), limit(oom=2000), None),
        (limit(oom=100, overflow=2048), limit(oom=100, overflow=1024), 1024),
        (limit(oom=100), limit(oom=100, overflow=1024), 1024),
        pytest.param(limit(oom=100), limit(overflow=150), None, id="less memory uncovers one"),
        (limit(oom=100, derived=2000), limit(oom=100, derived=1000), 1000),
    ],
)
def test_only_a_real_loss_is_a_regression(old, new, size):
    onset = worse_onset(old, new, behaving_like(old), behaving_like(new))
    assert (onset and onset.size) == size


def test_a_failure_that_does_not_repeat_is_no_regression():
    old, new = limit(), limit(crash=500)
    assert worse_onset(old, new, behaving_like(old), behaving_like(old)) is None
