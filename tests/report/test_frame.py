"""`k2scale.load_results`."""

import pytest
from report.made_up import failed, on, passed, searched, store_of

from k2scale import load_results
from k2scale.errors import BadInputError


def test_probes_load_as_flat_rows_with_exact_integers(tmp_path):
    size = 2**55 + 1
    store_of(tmp_path, [passed(on(axes=3), size, counts={"arcs": 2**70 + 1}), failed(on(), 7)])
    frame = load_results(tmp_path).sort_values("size", ascending=False)
    assert list(frame.outcome) == ["ok", "overflow"]
    first = frame.iloc[0]
    assert (first.workload, first.version, first.option_axes) == ("index", "1.0", 3)
    assert (first["size"], first.peak_bytes, first.count_arcs) == (size, size * 64, 2**70 + 1)
    assert frame.peak_bytes.isna().tolist() == [False, True]


def test_searches_load_with_their_onsets(tmp_path):
    store_of(tmp_path, searched(on(), 290, oom=291, overflow=2048))
    (row,) = load_results(tmp_path, "limit").itertuples()
    assert (row.largest_ok, row.oom_size, row.overflow_size) == (290, 291, 2048)


@pytest.mark.parametrize("kind", ["probe", "limit", "bisection"])
def test_an_empty_store_loads_with_its_columns(tmp_path, kind):
    frame = load_results(tmp_path, kind)
    assert frame.empty
    assert {"workload", "device", "machine", "time"} <= set(frame.columns)


def test_a_missing_store_or_an_unknown_kind_is_an_error(tmp_path):
    with pytest.raises(BadInputError, match="no store at"):
        load_results(tmp_path / "typo")
    with pytest.raises(BadInputError, match="Did you mean 'probe'"):
        load_results(tmp_path, "probes")
