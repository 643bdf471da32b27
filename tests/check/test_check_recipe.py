from dataclasses import replace

import numpy as np
import pytest

from k2scale.atlas.summary import load_summary
from k2scale.check.calibration import Prunings, run_trials
from k2scale.check.forecast import check_recipe
from k2scale.check.structure import count_stages
from k2scale.errors import BadInputError
from k2scale.findings.answer import Fit
from k2scale.graphs.files.lang import read_lang
from k2scale.graphs.recipe import read_recipe
from k2scale.graphs.recipe.grammar import Pruner
from k2scale.graphs.recipe.lexicon import Lexicon, respell
from k2scale.progress import Progress
from k2scale.records import Basis

TINY_ARPA = """\\data\\
ngram 1=4
ngram 2=3
\\1-grams:
-1 </s>
-99 <s> -1
-1 a -1
-1 b -1
\\2-grams:
-1 <s> a
-1 a b
-1 b </s>
\\end\\
"""
# What kaldilm makes of it, with a = 1, b = 2 and #0 = 3.
TINY_G = "1 2 1 1 2.3\n1 0 3 0 2.3\n0 2 1 1 2.3\n0 3 2 2 2.3\n0 2.3\n"
TINY_G += "2 3 2 2 2.3\n2 0 3 0 2.3\n3 0 3 0 2.3\n3 2.3\n"


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "lexicon.txt").write_text("a AH\nb B IY\n")
    (tmp_path / "lm.arpa").write_text(TINY_ARPA)
    return tmp_path


@pytest.fixture(scope="module")
def recipe(write_lang, tmp_path_factory):
    folder = write_lang(tmp_path_factory.mktemp("lang"), 1800, silence=True)
    return read_recipe(folder, folder / "lm.arpa")


@pytest.fixture(scope="module")
def truth(recipe, newest_k2):
    return run_trials(newest_k2, [recipe], "standard", Progress(), miniature=False)[0].steps


def test_the_counted_stages_are_those_of_real_k2(recipe, truth):
    counted = count_stages(recipe.grammar, recipe.lexicon, "standard").stages
    assert list(counted) == list(truth)
    for name, size in counted.items():
        assert size.arcs == pytest.approx(truth[name].counts["arcs"], rel=0.01), name
        assert size.states == pytest.approx(truth[name].counts["states"], rel=0.01), name


def test_a_forecast_brackets_the_true_build_and_its_pruning_fits(
    recipe, truth, newest_k2, recorder
):
    onset = truth["compose-hlg"].counts["arcs"] * 4 // 5
    recorder.limit("index-ragged", onset, {"indexes": onset}, version="1.23.4")
    curve = Prunings(recipe, "standard")
    check = check_recipe(curve, 2**40, load_summary(recorder.store), newest_k2, Progress())

    assert 0 < max(check.prunings) <= check.ngrams / 10
    for stage in check.stages[1:]:
        step = truth[stage.name]
        assert stage.basis is Basis.PREDICTED
        assert stage.arcs_interval[0] <= step.counts["arcs"] <= stage.arcs_interval[1]
        assert stage.peak_bytes == pytest.approx(step.resident_bytes, rel=0.25)
    # A probe gives freed memory back between the stages. A user's script keeps much of it.
    idle = next(stage for stage in check.stages if stage.name == "arc-sort-lg")
    kept = idle.peak_bytes - truth[idle.name].resident_bytes
    assert 0.4 < kept / truth["remove-epsilon"].peak_bytes < 1
    assert (check.verdict, check.first_failure.name) == (Fit.OVERFLOW, "compose-hlg")
    assert 0.85 * onset < curve.at(check.ngrams_that_fit).stages["compose-hlg"].arcs < onset


def test_the_headroom_of_a_pruning_stops_short_of_the_grammar_that_overflows(
    recipe, newest_k2, recorder
):
    onset = count_stages(recipe.grammar, recipe.lexicon, "standard").stages["compose-hlg"].arcs
    recorder.limit("index-ragged", onset, {"indexes": onset}, version="1.23.4")
    ngrams = recipe.grammar.ngrams
    curve = Prunings(replace(recipe, grammar=Pruner(recipe.grammar).keep(ngrams // 2)), "standard")
    check = check_recipe(curve, 2**40, load_summary(recorder.store), newest_k2, Progress())
    assert (check.headroom.unit, check.headroom.stopped_by) == ("n-grams", Fit.OVERFLOW)
    assert 0.65 * ngrams < check.ngrams + check.headroom.count < ngrams


def test_the_count_holds_without_silence_for_the_modified_h_on_the_oldest_k2(
    write_lang, tmp_path, oldest_k2
):
    recipe = read_recipe(write_lang(tmp_path, 200), tmp_path / "lm.arpa")
    [trial] = run_trials(oldest_k2, [recipe], "modified", Progress(), miniature=False)
    counted = count_stages(recipe.grammar, recipe.lexicon, "modified").stages["arc-sort-hlg"]
    assert counted.arcs == pytest.approx(trial.steps["arc-sort-hlg"].counts["arcs"], rel=0.02)


def test_a_tiny_grammar_is_built_whole(cli, tiny, newest_k2):
    done = cli("check", tiny, "--lm", "lm.arpa", "--k2", "1.23.4", "--json")
    [answer] = done.json
    assert (done.status, answer["verdict"], answer["prunings"]) == (0, "fits", [])
    assert {stage["basis"] for stage in answer["stages"][1:]} == {"measured"}
    assert answer["ngrams_that_fit"] is None
    assert answer["headroom"]["count"] > 100 * answer["ngrams"]


def test_only_a_grammar_in_text_is_loaded_as_a_stage(tiny, newest_k2):
    text = read_recipe(tiny, tiny / "lm.arpa")
    for recipe, second in ((text, "load-graph"), (replace(text, is_text=False), "arc-sort-l")):
        prunings = Prunings(recipe, "standard")
        check = check_recipe(prunings, 2**40, load_summary(), newest_k2, Progress())
        assert check.stages[1].name == second


def test_arpa_numbered_text_and_symbolic_text_give_the_same_grammar(tiny):
    symbols = ["<eps>", "a", "b", "#0"]
    rows = [line.split() for line in TINY_G.splitlines()]
    named = [[*r[:2], *(symbols[int(label)] for label in r[2:4]), *r[4:]] for r in rows]
    (tiny / "G.txt").write_text(TINY_G)
    (tiny / "named.txt").write_text("".join(" ".join(row) + "\n" for row in named))
    recipes = [read_recipe(tiny, tiny / name) for name in ("lm.arpa", "G.txt", "named.txt")]
    first, *others = (count_stages(r.grammar, r.lexicon, "standard") for r in recipes)
    assert first.stages["arc-sort-g"].arcs == len(rows)
    assert others == [first, first]


@pytest.mark.parametrize(
    ("lexicon", "cause"),
    [
        ("A AH\nB B IY\n", "same case"),
        ("a AH\nB B IY\n", "same case"),
        ("x AH\ny B IY\n", "share only 0 words"),
        ("a 1.0 AH\nb B IY\n", "probability for the word 'a'"),
    ],
)
def test_a_lexicon_that_does_not_match_the_model_is_refused(tiny, lexicon, cause):
    (tiny / "lexicon.txt").write_text(lexicon)
    with pytest.raises(BadInputError, match=cause):
        read_recipe(tiny, tiny / "lm.arpa")


def test_a_lexicon_may_hold_a_part_of_the_models_words(tiny):
    (tiny / "lexicon.txt").write_text("a AH\n")
    assert read_recipe(tiny, tiny / "lm.arpa").left_out == 3


@pytest.mark.parametrize("silence", [None, 3])
def test_a_saved_l_gives_back_its_spellings_and_silence(tmp_path, silence):
    (tmp_path / "lexicon.txt").write_text("a AH\nab AH B\nb B\nb B AH\nbe B\n!SIL SIL\n")
    lang = read_lang(tmp_path)
    lexicon = Lexicon.from_lang(replace(lang, silence=silence))
    again = Lexicon.from_lang(respell(lang, lexicon.to_graph()))
    assert again.silence == silence
    np.testing.assert_array_equal(again.to_graph().arcs, lexicon.to_graph().arcs)


def test_pruning_keeps_the_vocabulary_until_nothing_else_is_left(recipe):
    grammar = Pruner(recipe.grammar).keep(recipe.grammar.ngrams // 3)
    assert grammar.ngrams == recipe.grammar.ngrams // 3
    assert set(grammar.words) == set(recipe.grammar.words)


def test_what_is_too_large_to_count_is_extrapolated_within_its_doubt(recipe):
    ngrams = recipe.grammar.ngrams
    curves = (Prunings(recipe, "standard", countable) for countable in (ngrams, ngrams // 2))
    (_, counted), (doubt, guessed) = (
        (curve.doubt(ngrams), curve.at(ngrams).stages["compose-hlg"].arcs) for curve in curves
    )
    assert guessed == pytest.approx(counted, rel=doubt)
