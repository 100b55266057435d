import numpy as np
import pytest
from scipy.stats import binom

from skyshot.assessment.estimators import Estimator, Observations
from skyshot.assessment.sampling import allocate

PIXELS = np.array([900_000, 90_000, 10_000])


def of_counts(counts, pixels=PIXELS):
    cells = np.repeat(np.arange(np.size(counts)), np.ravel(counts))
    ones = np.ones(len(cells))
    seen = Observations(np.arange(len(cells)), *np.divmod(cells, len(pixels)), 0 * ones, ones)
    return Estimator(seen, pixels.astype(float), pixels)


def test_intervals_hold_a_rare_class_that_hides_in_a_large_stratum():
    # Half the third class lies in the first stratum, where one sample in nine finds none of it.
    shares = np.array([[0.96, 0.03, 0.01], [0.15, 0.85, 0], [0.05, 0.05, 0.9]])
    truth, random = PIXELS @ shares / PIXELS.sum(), np.random.default_rng(0)
    counts, held = allocate(PIXELS, PIXELS, 320), []
    for _ in range(1000):
        estimator = of_counts(random.multinomial(counts, shares))
        held.append(
            [abs(area.value - truth[k]) <= area.margin for k in range(3) for area in [estimator.area(k)]]
        )
    assert np.mean(held, axis=0).min() > 0.92


def test_a_sample_without_errors_does_not_claim_certainty():
    estimator = of_counts(np.diag([100, 50, 50]))
    # The exact one-sided bound for no error in 100.
    assert estimator.accuracy() == pytest.approx((1, 0.9 * 0.029513), abs=1e-6)
    assert estimator.area(2) == pytest.approx((0.01, 0.9 * 0.029513), abs=1e-6)
    assert estimator.users_accuracy(2).margin == pytest.approx(0.058155, abs=1e-6)
    assert estimator.producers_accuracy(2).margin > 0.7


def test_a_small_sample_gets_students_t():
    margin = of_counts([[6, 6], [0, 0]], np.array([10_000, 0])).users_accuracy(0).margin
    assert margin == pytest.approx(2.200985 * np.sqrt(0.25 / 11))


def test_users_accuracy_is_held_where_errors_are_few():
    chances = binom.pmf(range(51), 50, 0.06)
    estimates = [of_counts([[50 - e, e], [0, 0]], np.array([10_000, 0])).users_accuracy(0) for e in range(51)]
    assert chances @ [abs(value - 0.94) <= margin for value, margin in estimates] > 0.94


def test_a_small_stratum_with_few_points_widens_the_other_margins_by_its_size():
    rows = [[90, 10, 0], [10, 40, 0]]
    full, thin = of_counts([*rows, [0, 0, 50]]), of_counts([*rows, [0, 0, 1]])
    assert thin.area(2).margin is thin.users_accuracy(2).margin is None
    assert thin.area(0).margin == pytest.approx(full.area(0).margin + 0.01)


def test_pixels_of_one_cluster_count_once():
    points = of_counts([[40, 5, 5], [10, 30, 0], [3, 3, 34]])
    seen = points.seen._replace(pixels=points.seen.sizes * 10, sizes=points.seen.sizes * 10)
    clusters = Estimator(seen, PIXELS.astype(float), PIXELS)
    assert clusters.area(1) == pytest.approx(points.area(1), rel=0.01)
