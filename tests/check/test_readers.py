import bz2
import codecs
import contextlib
import gzip
import lzma
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from k2scale.errors import BadInputError
from k2scale.graphs.count import count_hlg
from k2scale.graphs.files import fields as fields_module
from k2scale.graphs.files import read_graph
from k2scale.graphs.files.arpa import parse_arpa
from k2scale.graphs.files.fields import MISSING, Fields, read_fields
from k2scale.graphs.files.lang import read_highest_token, read_lang, read_lexicon, read_symbols

properties = settings(
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

WORD_IDS = {b"<s>": 1, b"</s>": 2, b"a": 3, "é".encode(): 4, b"7": 5}
ARPA = """\\data\\
ngram 1=4
ngram 2=3

\\1-grams:
-1.0\t</s>
-99\t<s>\t-0.5
-0.25\ta\t-1e-1
-2\té

\\2-grams:
-0.5\t<s> a
-0.75\ta é
-0.125\ta unknown

\\end\\
"""
OPENFST = "0 1 1 7 0.5\n0 2 2 0\n1 2 3 8 1.5\n2 0 1 0\n2 0.25\n"
K2_TEXT = "0 1 1 [ 7 8 ] -0.5\n1 0 2 [ ] 0\n1 2 -1 [ 9 ] 0.25\n2\n"
LEXICON = "a AH\nbe B IY #1\nbee B IY #2\n"
SYMBOLS = "<eps> 0\nAH 1\n"


def fast_bzip2(data):
    return bz2.compress(data, 1)


def read_arpa(path):
    return parse_arpa(path, read_fields(path), WORD_IDS)


def plain(value):
    """Arrays and dataclasses as values that compare."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if hasattr(value, "__dict__"):
        return {name: plain(item) for name, item in vars(value).items()}
    return value


SAMPLES = [
    pytest.param(read_graph, OPENFST, id="openfst"),
    pytest.param(read_graph, K2_TEXT, id="k2"),
    pytest.param(read_arpa, ARPA, id="arpa"),
    pytest.param(read_lexicon, LEXICON, id="lexicon"),
    pytest.param(read_symbols, SYMBOLS, id="symbols"),
]


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "sample"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@st.composite
def dressings(draw):
    """One of the ways in which editors and tools save the same text."""
    gap, margin = draw(st.sampled_from([" ", "\t", " \t "])), draw(st.sampled_from(["", " "]))
    ending = draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    pack = draw(st.sampled_from([bytes, gzip.compress, bz2.compress, fast_bzip2, lzma.compress]))
    last = draw(st.sampled_from(["", ending]))

    def dress(text):
        lines = (margin + gap.join(line.split()) + margin for line in text.splitlines())
        return pack((ending.join(lines) + last).encode(encoding))

    return dress


@pytest.mark.parametrize(("read", "text"), SAMPLES)
@settings(properties, max_examples=25)
@given(dress=dressings(), block=st.integers(40, 200))
def test_a_file_reads_the_same_however_it_was_saved(file, monkeypatch, read, text, dress, block):
    expected = plain(read(file(text)))
    monkeypatch.setattr(fields_module, "BLOCK_CHARACTERS", block)
    assert plain(read(file(dress(text)))) == expected


@pytest.mark.parametrize(("read", "text"), SAMPLES)
@properties
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(file, read, text, data):
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    patch = data.draw(
        st.binary(max_size=4) | st.text("0129-.e[]\\ \n", max_size=12).map(str.encode)
    )
    with contextlib.suppress(BadInputError):
        result = read(file(text.encode()[:start] + patch + text.encode()[end:]))
        if read is read_graph:
            assert count_hlg(result, 3).states >= 2


@pytest.mark.parametrize(("read", "text"), SAMPLES)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda _: b"", "is empty"),
        (lambda _: codecs.BOM_UTF8 + b" \r\n", "is empty|no \\\\data"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git-lfs"),
        (lambda _: b"\xd6\xfd\xb2\x7e\6\0\0\0vector", "fstprint"),
        (lambda _: b"<!DOCTYPE html>\n", "web page"),
        (lambda text: text + b"\0" * 9, "NUL"),
        (lambda text: gzip.compress(text)[:-12], "cut off"),
    ],
)
def test_a_file_that_is_something_else_is_named_for_what_it_is(file, read, text, spoil, cause):
    with pytest.raises(BadInputError, match=cause):
        read(file(spoil(text.encode())))


@properties
@given(st.lists(st.integers(-(2**40), 2**40) | st.integers(-99, 99), min_size=1))
def test_whole_numbers_parse_as_python_parses_them(numbers):
    fields = Fields(Path(), " ".join(map(str, numbers)).encode(), 1)
    expected = [number if abs(number) < 2**31 else MISSING for number in numbers]
    assert fields.integers(np.arange(len(numbers))).tolist() == expected


@properties
@given(
    st.lists(st.floats(allow_nan=False, width=32), min_size=1),
    st.sampled_from(["{}", "{:g}", "{:.6f}", "{:+.2e}", "{:.0f}."]),
)
def test_decimals_parse_as_python_parses_them(numbers, form):
    texts = [form.format(number) if math.isfinite(number) else str(number) for number in numbers]
    fields = Fields(Path(), "\n".join(texts).encode(), 1)
    expected = np.array([float(text) for text in texts]).astype(np.float32)
    np.testing.assert_allclose(fields.floats(np.arange(len(texts))), expected, rtol=2e-7)


@properties
@given(
    arcs=st.lists(st.tuples(*[st.integers(0, 6)] * 4, st.integers(-8, 8)), min_size=1),
    acceptor=st.booleans(),
)
def test_openfst_lines_in_any_order_give_the_same_arcs(file, arcs, acceptor):
    lines = [
        f"{source} {target} {label} {'' if acceptor else word} {cost / 4}\n"
        for source, target, label, word, cost in arcs
    ]
    graph = read_graph(file("".join(lines) + "6\n"))
    swap = {0: arcs[0][0], arcs[0][0]: 0}
    expected = [(swap.get(s, s), swap.get(t, t), label, -c / 4) for s, t, label, _, c in arcs]
    expected = sorted([*expected, (swap.get(6, 6), 7, -1, 0)], key=lambda arc: arc[0])
    columns = (graph.sources, graph.destinations, graph.labels, graph.scores)
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
    assert (graph.aux_labels is None) == acceptor


def test_k2_text_keeps_its_scores_and_ragged_words(file):
    graph = read_graph(file(K2_TEXT))
    assert graph.scores.tolist() == [-0.5, 0, 0.25]
    assert (graph.aux_labels.tolist(), graph.aux_row_splits.tolist()) == ([7, 8, 9], [0, 2, 2, 3])


def test_whole_weights_of_an_acceptor_are_not_taken_for_words(file):
    graph = read_graph(file("0 1 1 3\n1 2 2\n2\n"))
    assert graph.aux_labels is None
    assert graph.scores.tolist() == [-3, 0, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1 1 1 0\n1 2 1 1 0\n", "cut off.*no final state"),
        ("0 1 1 1 0\n0 5 1 1 0\n1 2", "cut off"),
        ("0 1 1 1 0\n1\n1 0 1", "line 3.*cut off"),
        ("0 1 1 1 0\n\n1 x 1 1 0\n1\n", "line 3: 'x' is not a state"),
        ("0 1 cat cat\n1\n", "without symbols"),
        ("0 1 1 1 0,5\n1\n", "'0,5' is not a number"),
        ("0 1 -1 -1 0\n1 2 1 1 0\n2\n", "not a valid k2 graph"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(file, text, cause):
    with pytest.raises(BadInputError, match=cause):
        read_graph(file(text))


def test_an_arpa_model_is_read_from_under_any_preamble_without_unknown_words(file):
    arpa = read_arpa(file(f"3 notes\n\\title{{x}}\nngram 9=9\n{ARPA}trailing text\n"))
    unigrams, bigrams = arpa.orders
    assert (bigrams.words.tolist(), arpa.skipped) == ([[1, 3], [3, 4]], 1)
    np.testing.assert_allclose(unigrams.backoffs / math.log(10), [0, -0.5, -0.1, 0], rtol=1e-6)


def test_an_arpa_model_is_never_read_in_part(file):
    for length in range(ARPA.index("ngram"), ARPA.index("\\end\\") + 4):
        with pytest.raises(BadInputError, match="cut off"):
            read_arpa(file(ARPA[:length]))
    with pytest.raises(BadInputError, match="declares 3 2-grams and holds 2"):
        read_arpa(file(ARPA.replace("-0.75\ta é\n", "")))


def test_missing_tables_are_numbered_as_icefall_numbers_them(tmp_path):
    (tmp_path / "lexicon.txt").write_text(LEXICON)
    lang = read_lang(tmp_path)
    assert list(lang.word_ids) == [b"<eps>", b"a", b"be", b"bee", b"#0", b"<s>", b"</s>"]
    assert (lang.spellings.tolist(), lang.tokens) == ([[1, 0], [2, 3], [2, 3]], 3)


@pytest.mark.parametrize(
    ("ending", "pack"), [(".gz", gzip.compress), (".bz2", fast_bzip2), (".xz", lzma.compress)]
)
def test_every_file_of_a_lang_folder_may_be_compressed(tmp_path, ending, pack):
    tokens, words = "<eps> 0\nIY 1\nB 2\nAH 3\nZ 4\n", "<eps> 0\nbee 1\nbe 2\na 3\n"
    for name, text in {"lexicon": LEXICON, "tokens": tokens, "words": words}.items():
        (tmp_path / f"{name}.txt{ending}").write_bytes(pack(text.encode()))
    lang = read_lang(tmp_path)
    assert (lang.spellings.tolist(), lang.words.tolist()) == ([[3, 0], [2, 1], [2, 1]], [3, 2, 1])
    assert read_highest_token(tmp_path) == 4


def test_a_words_txt_that_stops_early_is_called_cut_off(tmp_path):
    (tmp_path / "lexicon.txt").write_text(LEXICON)
    (tmp_path / "words.txt").write_text("<eps> 0\na 1\n")
    with pytest.raises(BadInputError, match=r"words\.txt is cut off"):
        read_lang(tmp_path)


def test_a_token_that_tokens_txt_lacks_is_named(tmp_path):
    (tmp_path / "lexicon.txt").write_text(LEXICON)
    (tmp_path / "tokens.txt").write_text(SYMBOLS)
    with pytest.raises(BadInputError, match="token 'B'"):
        read_lang(tmp_path)


@pytest.mark.parametrize("columns", ["1.0", "1", "2.5e-1", "1 0.2 1.31 0.97"])
def test_kaldis_probabilities_are_no_tokens(file, columns):
    lines = (line.replace(" ", f" {columns} ", 1) for line in LEXICON.splitlines())
    assert read_lexicon(file("\n".join(lines))) == read_lexicon(file(LEXICON))


def test_numbered_tokens_are_no_probabilities(file):
    assert read_lexicon(file("a 1 7\nb 2 7\n")) == [(b"a", [b"1", b"7"]), (b"b", [b"2", b"7"])]
