"""Sizes, laws and names, on made-up values."""

import math
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from k2scale.findings.margins import interval
from k2scale.predict import fits, laws
from k2scale.predict.exchange import Code, TracePoint, Use
from k2scale.predict.ladder import is_cheap, next_size, sizes_beyond
from k2scale.predict.sites import find_value_groups, not_before_others, unblamed_sites
from k2scale.records import Outcome, Rehearsal
from k2scale.symbols import short_name


def ladder(cost, smallest=1):
    costs = {}
    while size := next_size(smallest, costs):
        costs[size] = cost(size)
    return dict(sorted(costs.items()))


SIZES = list(ladder(lambda size: size))


def fitter(values, bits=32, sizes=SIZES, use=Use.HELD, limit=0):
    """Each function gives the true value of one instruction, which wraps as in a register."""
    half = 2 ** (bits - 1)
    points = {
        key: TracePoint(key, bits, use, True, False, Code("/lib.so", str(key), "f", "", "0"))
        for key in range(len(values))
    }

    def ranges(n):
        held = [(int(at(n)) + half) % (2 * half) - half for at in values]
        return {key: (value, value, limit) for key, value in enumerate(held)}

    return fits.Fitter([fits.TracedRun(n, {}, 0, ranges(n)) for n in sizes], points, lambda n: {})


def sites(*values, **settings):
    value_groups = find_value_groups(fitter(values, **settings).growths())
    return [site for value_group in value_groups for site in unblamed_sites(value_group)]


@settings(deadline=None, max_examples=40)
@given(st.integers(0, 50), st.integers(1, 10**6), st.integers(-1, 10**6))
def test_a_polynomial_is_solved_to_the_element_even_if_it_wraps_while_traced(a, b, c):
    def value(n):
        return a * n * n + b * n + c

    (site,) = sites(value)
    assert site.exact
    assert value(site.size - 1) < 2**31 <= value(site.size)
    assert value(site.other_size - 1) < 2**32 <= value(site.other_size)


@pytest.mark.parametrize(
    "value",
    [
        lambda n: n**3,
        lambda n: n**1.5,
        lambda n: n * math.log2(n),
        lambda n: n * n.bit_length(),
        *(lambda n, period=period: n // period * 7 for period in (2, 3, 4, 5, 8, 10, 32, 65)),
    ],
)
def test_other_growth_is_an_estimate(value):
    (site,) = sites(value)
    assert not site.exact
    assert value(site.size) == pytest.approx(2**31, rel=0.25)


@pytest.mark.parametrize(
    "value",
    [
        lambda n: 12,
        lambda n: min(n, 500),
        lambda n: math.log2(n),
        lambda n: 0x4A00000 + 4 * n + n % 5 * 4096,
        lambda n: max(i * 2654435761 % 2**20 for i in range(n)),
    ],
    ids=["constant", "capped", "logarithm", "address", "masked hash"],
)
def test_what_will_never_overflow_is_dropped(value):
    assert sites(value) == []


def test_a_bend_goes_on_at_its_last_slope_and_a_root_stays_a_root():
    """The first are the byte offsets of k2's `pipeline`, whose vocabulary is still filling up."""
    bend = {285: 37_700, 1177: 215_888, 3011: 472_276, 4817: 616_056, 7706: 803_596, 8481: 847_900}
    assert [site.law for site in sites(bend.get, sizes=list(bend))] == ["about 57.2n"]
    (root,) = sites(lambda n: 20_000 * math.sqrt(n))
    assert root.size == pytest.approx((2**31 / 20_000) ** 2, rel=0.05)


@pytest.mark.parametrize(("exponent", "is_behind"), [(1, True), (1.6, False)])
def test_a_rough_estimate_lies_behind_an_exact_failure_unless_it_gains_on_that(exponent, is_behind):
    noise = dict(zip(SIZES[-4:], (1.1, 1.03, 0.82, 1), strict=True))

    def rough(n):
        return 0.4 * SIZES[-1] * (n / SIZES[-1]) ** exponent * noise.get(n, 1)

    values = fitter([lambda n: 16 * n, rough]).growths()
    exact, estimate = (site for value in values for site in unblamed_sites([value]))
    failing = replace(exact, rehearsal=Rehearsal(10, Outcome.CRASH))
    numbered = dict(enumerate(values))
    assert interval(estimate.size, estimate.error).low < exact.size / 2
    assert not_before_others([exact, estimate], numbered)[1] == estimate
    _, narrowed = not_before_others([failing, estimate], numbered)
    assert (interval(narrowed.size, narrowed.error).low > 0.999 * exact.size) is is_behind


def test_noise_that_happens_to_rise_at_the_last_sizes_is_dropped():
    values = [725, 205, 3840, 1636, 1143, 4700, 6400, 8300, 10_400]
    sizes = [12_331, 19_729, 31_566, 50_507, 80_809, 90_138, 99_153, 109_070, 119_979]
    assert sites(lambda n: 100 * values[sizes.index(n)], sizes=sizes) == []


@pytest.mark.parametrize("bits", [16, 32])
def test_noise_is_dropped(bits):
    noise = random.Random(0)
    assert sites(*[lambda n: noise.getrandbits(bits)] * 300, bits=bits) == []


@pytest.mark.parametrize("values", [(9, 8, 8, 9), (3, 4, 7, 10), (1, 1, 2, 3), (4, 5, 8, 12)])
def test_few_small_steps_make_no_exact_law(values):
    by_size = dict(zip(SIZES, values, strict=False))
    assert not any(site.exact for site in sites(by_size.get, sizes=list(by_size)))


@pytest.mark.parametrize(
    ("value", "law", "size"),
    [
        (lambda n: -64 * n, "-(64n)", 2**25 + 1),
        (lambda n: 2_000_000_000 + n, "n + 2,000,000,000", 147_483_648),
        (lambda n: 1 << (5 * n - 1).bit_length(), "about 10n", 214_748_365),
    ],
    ids=["falls", "starts high", "doubles"],
)
def test_a_value_need_not_rise_steadily_from_zero(value, law, size):
    assert [(site.law, site.size) for site in sites(value)] == [(law, size)]


def test_the_work_of_fitting_grows_with_the_sites_of_a_function_and_no_faster(monkeypatch):
    def candidates(count):
        tried = []
        with monkeypatch.context() as patch:
            patch.setattr(laws, "_leads_to", lambda *given: tried.append(1) or leads_to(*given))
            steps = [lambda n, k=k: n // 8 * 8 * (k + 3) for k in range(count)]
            lines = [lambda n, k=k: n * (k + 1000) for k in range(count)]
            assert len({site.size for site in sites(*steps, *lines) if site.exact}) >= count
        return len(tried)

    leads_to = laws._leads_to
    assert candidates(200) <= 15 * candidates(20)


def test_a_comparison_with_a_constant_turns_where_its_law_passes_that():
    (turn,) = fitter([lambda n: 8 * n], bits=64, use=Use.GUARD, limit=2**31 - 1).turns()
    assert (turn.size, turn.exact) == (2**28, True)


def test_the_sizes_beyond_a_turn_only_add_what_a_law_lacks():
    assert len(sizes_beyond(200_000, SIZES)) == 4
    assert len(sizes_beyond(SIZES[-2], SIZES)) == 2
    assert sizes_beyond(SIZES[-4], SIZES) == []


def test_a_size_is_cheap_while_its_work_stays_small():
    linear, flat = ladder(lambda n: 10**5 + 100 * n), ladder(lambda n: 10**5 + n % 7)
    assert (is_cheap(400_000, linear), is_cheap(4_000_000, linear)) == (True, False)
    assert is_cheap(2**33, flat)


def test_a_law_is_exact_when_the_instructions_of_a_tail_take_turns():
    tails = [lambda n, turn=turn: 300 * n * (n % 4 == turn) for turn in range(4)]
    assert [(site.law, site.size) for site in sites(*tails)] == [("300n", 7_158_279)]


def test_an_index_is_merged_with_its_bound_but_not_with_another_law():
    found = sites(lambda n: 4 * n - 4, lambda n: 4 * n + 4, lambda n: n // 8 * 32, lambda n: n)
    assert [(site.law, len(site.places)) for site in found] == [("4n + 4", 3), ("n", 1)]


@pytest.mark.parametrize(
    ("cost", "tops"),
    [
        (lambda n: 100 * n, range(2**16, 100_000)),
        (lambda n: 10**9 + n, range(2**16, 100_000)),
        (lambda n: 10**8 * n, range(5, 10)),
        (lambda n: 10 * n * n, range(1000, 3000)),
    ],
    ids=["cheap", "costly at any size", "costly for each element", "quadratic"],
)
def test_the_sizes_go_as_high_as_is_cheap(cost, tops):
    costs = ladder(cost)
    assert len(costs) >= 4
    assert max(costs) in tops


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("k2::Array2<int>::Row(int)", "k2::Array2<int>::Row"),
        (
            "void csr_matmat<int, double>(int, int const*) [clone .isra.0]",
            "csr_matmat<int, double>",
        ),
        ("INT_add_avx2.part.0", "INT_add_avx2"),
        ("k2::Array1<int>::operator[](int) const", "k2::Array1<int>::operator[]"),
        ("bool k2::operator<(k2::Arc const&, k2::Arc const&)", "k2::operator<"),
        (
            "__nv_hdl_wrapper_t<false, false, __nv_dl_tag<k2::Shape (*)(int), &k2::Stack, 1u>, "
            "void (int)>::manager<k2::Stack(int)::{lambda(int)#1}>::do_call(void*, int)",
            "k2::Stack",
        ),
        (
            "void k2::Eval<__nv_dl_wrapper_t<__nv_dl_tag<void (*)(int, int const*), "
            "&(void k2::IndexAdd<int>(int, int const*)), 2u>, int*> >(int)",
            "k2::IndexAdd<int>",
        ),
    ],
)
def test_a_symbol_is_named_as_in_its_source(symbol, name):
    assert short_name(symbol, templates=True) == name
