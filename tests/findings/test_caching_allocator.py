"""torch's caching allocator runs out before its blocks fill the card."""

from k2scale.findings.caching_allocator import Block, least_cap, packed_bytes, reserved_peak
from k2scale.units import MIB

NEVER = 99


def blocks(*spans):
    return [Block(start, end, mebibytes * MIB) for start, end, mebibytes in spans]


def test_freed_segments_are_kept_until_the_card_is_full():
    growing = blocks((0, 1, 100), (1, 2, 200))
    assert reserved_peak(growing, NEVER) == 300 * MIB
    assert least_cap(growing, NEVER) == 200 * MIB


def test_a_lasting_block_pins_the_freed_segment_in_which_it_settles():
    pinned = blocks((0, 1, 100), (1, 3, 4), (2, 3, 200))
    assert least_cap(pinned, NEVER) == 300 * MIB
    assert least_cap(pinned, emptied_at=1) == 220 * MIB


def test_free_neighbours_are_joined():
    assert (
        reserved_peak(blocks((0, 1, 100), (1, 3, 50), (2, 3, 50), (3, 4, 100)), NEVER) == 100 * MIB
    )


def test_blocks_of_a_middle_size_share_segments():
    assert [packed_bytes(size * MIB) / MIB for size in (5, 7, 11)] == [5, 10, 12]
