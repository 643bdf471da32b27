import pytest

from k2scale.chronology import build_order


@pytest.mark.parametrize(
    ("package", "line"),
    [
        ("k2", [("0.3.5.dev20210605", None), ("0.3.5", "2021-06-09"), ("1.0", "2021-06-17")]),
        ("k2", [("1.0", "2021-06-17"), ("1.0.dev20210619", None), ("1.9", None), ("1.10", None)]),
        ("scipy", [("1.9.0rc1", None), ("1.9.0", "2022-07-29"), ("1.10.0", "2022-01-01")]),
        ("toylib", [("1.0+f00", "2024-01-01T12:00:00+02:00"), ("1.0+abc", "2024-01-01T11:00:00Z")]),
    ],
)
def test_builds_sort_by_number_and_then_by_date(package, line):
    assert sorted(line[1:] + line[:1], key=lambda build: build_order(package, *build)) == line
