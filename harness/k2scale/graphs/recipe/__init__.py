"""A lang folder and a language model, read into the L and G that icefall's build starts from."""

from __future__ import annotations

import itertools
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable

import numpy as np

from k2scale.errors import BadInputError, unknown
from k2scale.graphs.files.arpa import Arpa, parse_arpa
from k2scale.graphs.files.fields import MISSING, Fields, empty, excerpt, read_fields
from k2scale.graphs.files.fst_text import parse_fst_text
from k2scale.graphs.files.lang import (
    BACKOFF,
    SENTENCE_END,
    SENTENCE_START,
    Lang,
    find_file,
    read_lang,
)
from k2scale.graphs.files.pickled import is_pickle, read_pickled_graph
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.graphs.recipe.grammar import Grammar, compile_arpa
from k2scale.graphs.recipe.lexicon import Lexicon, respell

NO_SILENCE = "none"
_ICEFALL_SILENCE = b"SIL"
# For each shared word. Names and acronyms may differ in case without harm.
_MOST_RECASED = 0.25

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """All that icefall's HLG build starts from."""

    lexicon: Lexicon
    grammar: Grammar
    backoff_label: int
    """The label of G's back-off arcs: the word `#0`, or epsilon."""
    left_out: int = 0
    """The n-grams of the file that have a word which the lexicon lacks."""
    is_text: bool = True
    """Whether k2 gets G as text, as it does an ARPA model, and not as a saved Fsa."""


def read_recipe(
    folder: Path,
    lm: Path,
    silence: str | None = None,
    unpickle: Callable[[Path], Graph] = read_pickled_graph,
) -> Recipe:
    """`silence` is a token, NO_SILENCE, or None for whatever icefall would do."""
    lang = _with_silence(_read_folder(folder, unpickle), silence)
    lexicon = Lexicon.from_lang(lang)
    grammar, backoff_label, arpa = _read_grammar(lm, lang, unpickle)
    _require_shared_words(lang, grammar, arpa.unknown_words if arpa else [], f"{lm} and {folder}")

    is_spelled = np.isin(grammar.words, lexicon.words)
    is_end = grammar.words == FINAL_LABEL
    usable = grammar.select(is_spelled | is_end).trimmed()
    if not (usable.words != FINAL_LABEL).any():
        raise BadInputError(
            f"No sentence of {lm} can be spelled with the lexicon in {folder}. Check that both use "
            "the same words in the same case, and that G was made with --disambig-symbol='#0'."
        )
    if not (usable.words == FINAL_LABEL).any():
        raise BadInputError(f"No sentence of {lm} ends. It needs </s>, or a final state.")
    left_out = grammar.ngrams - usable.ngrams + (arpa.skipped if arpa else 0)
    if left_out:
        _log.warning("left out %s n-grams of %s with unknown words", f"{left_out:,}", lm)
    return Recipe(lexicon, usable, backoff_label, left_out, is_text=not is_pickle(lm))


def _require_shared_words(
    lang: Lang, grammar: Grammar, unknown_words: list[bytes], files: str
) -> None:
    """Either may hold only some of the other's words. Where neither does, they do not match."""
    names = {number: name for name, number in lang.word_ids.items()}
    spelled = {names[word] for word in np.unique(lang.words).tolist() if word in names}
    modelled = {names[word] for word in np.unique(grammar.words).tolist() if word in names}
    modelled.update(unknown_words)
    shared, lacking = len(spelled & modelled), sorted(modelled - spelled)
    folded = {word.decode(errors="replace").casefold() for word in spelled - modelled}
    recased = [word for word in lacking if word.decode(errors="replace").casefold() in folded]
    if len(recased) > _MOST_RECASED * shared:
        raise BadInputError(
            f"{files} differ in the case of {len(recased):,} words, such as "
            f"{excerpt(recased[-1])}, so the build would drop their n-grams. "
            "Write the words of both in the same case."
        )
    if lacking and 2 * shared < min(len(spelled), len(modelled)):
        raise BadInputError(
            f"{files} share only {shared:,} words: the lexicon lacks {len(lacking):,}, such as "
            f"{excerpt(lacking[-1])}. Give a model and a lexicon of one language and one encoding."
        )


def _read_folder(folder: Path, unpickle: Callable[[Path], Graph]) -> Lang:
    lang = read_lang(folder)
    lang = replace(lang, silence=lang.token_ids.get(_ICEFALL_SILENCE))
    saved = find_file(folder, "L_disambig.pt")
    # Without both tables, its ids mean nothing.
    if not (saved and find_file(folder, "tokens.txt") and find_file(folder, "words.txt")):
        return lang
    respelled = respell(lang, unpickle(saved))
    if respelled is None:
        _log.warning("%s is not of icefall's form, so L is built from the lexicon's text", saved)
    return respelled or lang


def _with_silence(lang: Lang, silence: str | None) -> Lang:
    if silence is None:
        return lang
    if silence == NO_SILENCE:
        return replace(lang, silence=None)
    names = {
        name.decode(errors="replace"): token
        for name, token in lang.token_ids.items()
        if 0 < token <= lang.tokens
    }
    if silence not in names:
        raise unknown("silence token", silence, [*names, NO_SILENCE])
    return replace(lang, silence=names[silence])


def _read_grammar(
    path: Path, lang: Lang, unpickle: Callable[[Path], Graph]
) -> tuple[Grammar, int, Arpa | None]:
    backoff_word = lang.word_ids[BACKOFF]
    if is_pickle(path):
        return (*_from_graph(unpickle(path), backoff_word, path), None)
    rest = read_fields(path)
    first = next(rest, None)
    if first is None:
        raise empty(path)
    blocks = itertools.chain([first], rest)
    if _starts_a_graph(first):
        return (*_from_graph(parse_fst_text(path, blocks, lang.word_ids), backoff_word, path), None)
    arpa = parse_arpa(path, blocks, lang.word_ids)
    marks = lang.word_ids[SENTENCE_START], lang.word_ids[SENTENCE_END]
    return compile_arpa(arpa, *marks), backoff_word, arpa


def _starts_a_graph(fields: Fields) -> bool:
    # Any text may stand above an ARPA model's header, numbers too.
    has_marker = (fields.initials(fields.firsts) == b"\\").any()
    return not has_marker and fields.integers(fields.firsts[:1])[0] != MISSING


def _from_graph(graph: Graph, backoff_word: int, path: Path) -> tuple[Grammar, int]:
    if graph.num_states > 2 * graph.num_arcs + 1:
        raise BadInputError(f"Most state numbers of {path} are unused. Renumber it: fstconnect.")
    backs_off = (graph.labels == backoff_word) | (graph.labels == EPSILON)
    if (np.diff(graph.sources[backs_off]) == 0).any():
        raise BadInputError(
            f"{path} is not an n-gram model: a state has several back-off or epsilon arcs. "
            "Build LG from it, and check that with --lg."
        )
    grammar = Grammar.from_graph(graph, backoff_word)
    if not (graph.labels == EPSILON).any():
        return grammar, backoff_word
    _log.warning(
        "%s backs off by epsilon, not by #0 as icefall's G does, so the forecast is rough", path
    )
    return grammar, EPSILON
