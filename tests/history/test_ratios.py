import random

import pytest
from scipy.stats import mannwhitneyu

from k2scale.history.boundary import Judgement
from k2scale.history.ratios import ERROR_RATE, LOOKS, estimate_ratio, find_nearer_end, measure_ratio


def noisy(cost, rng):
    """10% jitter, and one run in five is held up to several times its length."""
    return lambda: cost * rng.lognormvariate(0, 0.1) * (1 + 3 * rng.random() * (rng.random() < 0.2))


@pytest.fixture(autouse=True)
def fixed_order():
    random.seed(0)


@pytest.mark.parametrize("samples", LOOKS[:4])
def test_the_interval_is_no_narrower_than_the_exact_test_allows(samples):
    rng = random.Random(samples)
    base, other = ([rng.lognormvariate(0, 1) for _ in range(samples)] for _ in range(2))
    shrunk = [value / (estimate_ratio(base, other).low * 0.999999) for value in other]
    assert mannwhitneyu(shrunk, base, alternative="greater", method="exact").pvalue <= ERROR_RATE


def test_too_few_samples_show_nothing():
    assert not estimate_ratio([1, 1, 1], [9, 9, 9]).shows_increase(0.1)


def test_noise_alone_is_no_increase():
    runs = [
        measure_ratio(noisy(1, rng), noisy(1, rng), 0.1) for rng in map(random.Random, range(100))
    ]
    assert not any(ratio.shows_increase(0.1) for ratio in runs)


def test_thirty_percent_is_found_in_the_same_noise():
    runs = [
        measure_ratio(noisy(1, rng), noisy(1.3, rng), 0.1) for rng in map(random.Random, range(100))
    ]
    assert all(ratio.shows_increase(0.1) for ratio in runs)


def test_a_sure_but_small_increase_is_below_the_minimum_effect():
    ratio = measure_ratio(lambda: 100, lambda: 105, 0.1)
    assert ratio.rules_out_increase(0.1)
    assert ratio.samples == LOOKS[0]


@pytest.mark.parametrize(("cost", "verdict"), [(1, Judgement.GOOD), (1.3, Judgement.BAD)])
def test_a_build_is_placed_with_the_end_that_it_costs_like(cost, verdict):
    for rng in map(random.Random, range(50)):
        assert find_nearer_end(noisy(1, rng), noisy(1.3, rng), noisy(cost, rng)) is verdict
