"""The atlas's scripts for bug reports, on published wheels and without k2scale."""

import re
import subprocess
from pathlib import Path

import pytest

from k2scale.units import GIB, KIB

FOLDER = Path(__file__).parents[2] / "results" / "atlas" / "reproducers"
# What each one says as it fails, and whether one less is known to pass within the budget.
ENDINGS = {
    "ctc_topo": ("Check failed: size >= 0", False),
    "ctc_topo_modified": ("Check failed: size >= 0", False),
    "dense_batch": ("The last best path scores|bad things", True),
    # The wrapped index reads outside its array, so what follows depends on the heap.
    "dense_frames": ("The best path scores -inf|signal 11", True),
    "dense_scores": ("signal 11", True),
    "dense_state_scores": ("Problem size is too large", False),
    "dense_states": ("signal 8", True),
    "dense_tokens": ("The best path scores -inf", True),
    "epsilon_pairs": ("size >= 0(?s:.*)ComputeEpsilonClosureOneIter", False),
    "index_fsa": ("Check failed: size >= 0", False),
    "merged_elements": ("size >= 0(?s:.*)MergeRaggedLayer", False),
    "padded_batch": ("size >= 0(?s:.*)MakeTransposable", False),
    "pruned_batch": ("Check failed: n >= 0", True),
    "pruned_wide_frame": ("Check failed: t == oarc_idx1", False),
    "random_paths": ("size >= 0(?s:.*)RandomPaths", False),
    "rnnt_context": (r"The context is \[\[-", True),
    "rnnt_expanded_arcs": ("size >= 0(?s:.*)RnntDecodingStreams", False),
    "rnnt_wide_frame": ("Check failed: t == oarc_idx1", True),
    "skewed_index": ("Check failed: .*uint16_t", True),
    "strided_index": ("signal 11|The last score is", True),
    "unsorted_matching": ("Check failed: min_num_buckets >= 0", False),
    "wide_table": ("signal 11", True),
}
# These need a card, many seconds, over 2 GiB, or a build that the other tests do not install.
BY_HAND = {
    *("card_sort_scratch", "card_state_bits", "k2_card_cases", "index_rows", "many_states"),
    *("serialize", "old_column", "old_serialize", "old_tensor", "swoosh", "kept_arcs"),
}
MEASURED = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, "-I", "-c", sys.argv[1]], stderr=subprocess.STDOUT)
print(f"\\nsignal {-status}", status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(build, source):
    command = [build.python, "-I", "-c", MEASURED, source]
    output = subprocess.check_output(command, env=dict(build.env), text=True, errors="replace")
    status, peak = map(int, output.split()[-2:])
    assert peak * KIB < 2 * GIB
    return status, output


@pytest.mark.parametrize("name", sorted({path.stem for path in FOLDER.glob("*.py")} - BY_HAND))
def test_a_short_script_shows_the_bug(name, newest_k2, oldest_k2):
    source, (ending, passes_below) = (FOLDER / f"{name}.py").read_text(), ENDINGS[name]
    build = oldest_k2 if name == "skewed_index" else newest_k2
    assert len(source.splitlines()) < 15
    status, output = run(build, source)
    assert status != 0
    assert re.search(ending, output), output
    if passes_below:
        assert run(build, re.sub(r"(?m)^n = .*", r"\g<0> - 1", source))[0] == 0
