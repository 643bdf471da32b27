"""How far from its predicted size an overflow may begin."""

LAG_ELEMENTS = 64
"""The most that one turn of an unrolled vector loop takes."""
_PAST_AN_ESTIMATE = 1.25


def surely_past(size: int, exact: bool) -> int:
    """A size by which a value that is due at `size` has come."""
    return size + min(LAG_ELEMENTS, 2 + size // 1000) if exact else int(size * _PAST_AN_ESTIMATE)
