from k2scale.findings.bounds import holds
from k2scale.formulas import Term
from k2scale.records import Bound, Verdict


def test_a_last_index_that_fits_does_not_pass_a_count_that_wraps_to_0():
    index = Bound([Term(1, ["size"]), Term(-1, [])], 2**32, "loop", Verdict.REHEARSED, "")
    answers = [holds(index, {"size": 2**32 + step}) for step in (-1, 0, 1)]
    assert answers == ["pass", "unknown", "fail"]
