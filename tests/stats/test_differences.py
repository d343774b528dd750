from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_ind
from support.scores import Experiment

from lamprey.stats.differences import Replicates, Spread, contrasts, q_values


def contrast(given, scale_error=0.0):
    (found,) = contrasts(given, Spread.fit(given), scale_error)
    return found


def plain(shares, conditions, error=0.01):
    shares = np.atleast_2d(shares)
    return Replicates(shares, 0 * shares + error, 0 * shares + 1000, np.array(conditions))


def test_with_no_true_difference_few_p_values_are_small():
    random = np.random.default_rng(0)
    p_values = [contrast(Experiment(positions=60).draw(random)[0]).p_value for _ in range(25)]
    assert 0.01 < np.mean(np.less(p_values, 0.05)) <= 0.06


@pytest.mark.slow
def test_a_drift_of_whole_runs_is_not_taken_for_many_differences():
    """Sharing the dispersion alone would give a z test here, with 12% under 0.05."""
    random, rates = np.random.default_rng(1), []
    for _ in range(300):
        drift, noise = random.normal(0, 0.05, 6), random.normal(0, 0.01, (30, 6))
        shares = random.uniform(0.3, 0.7, (30, 1)) + drift + noise
        rates.append(np.mean(contrast(plain(shares, [0, 0, 0, 1, 1, 1])).p_value < 0.05))
    assert np.mean(rates) <= 0.07


def test_true_differences_are_found_and_covered():
    random, change = np.random.default_rng(2), np.where(np.arange(600) % 4, 0, 1.5)
    given, truth, rates = Experiment(600, culture=0.02, run=0.02).draw(random, change)
    found, is_changed = contrast(given, rates.scale_errors()[0]), change > 0
    is_found = q_values(found.p_value) < 0.05
    by_t_test = q_values(ttest_ind(given.shares[:, :3], given.shares[:, 3:], axis=1).pvalue) < 0.05
    assert is_found[is_changed].sum() > max(75, by_t_test[is_changed].sum())
    assert is_changed[is_found].mean() > 0.92
    assert np.mean(np.abs(found.difference - truth) <= found.reach) > 0.93


def test_one_position_gets_students_test():
    shares = np.array([0.5, 0.6, 0.55, 0.3, 0.42, 0.33])
    found = contrast(plain(shares, [0, 0, 0, 1, 1, 1]))
    assert found.p_value[0] == pytest.approx(ttest_ind(shares[:3], shares[3:]).pvalue, rel=0.02)


def test_replicates_that_agree_by_chance_prove_no_more_than_their_reads_do():
    assert contrast(plain([0.5, 0.5, 0.6, 0.6], [0, 0, 1, 1], error=0.1)).p_value[0] > 0.3


def test_the_calibration_widens_the_interval_and_leaves_the_test():
    given = plain([[0.8, 0.81, 0.2, 0.21], [0.5, 0.51, 0.51, 0.52]], [0, 0, 1, 1])
    exact, rough = contrast(given), contrast(given, 0.1)
    assert (rough.p_value == exact.p_value).all()
    assert rough.reach[0] > 0.11 > exact.reach[0] and rough.reach[1] == exact.reach[1]


def test_a_sample_without_reads_counts_for_nothing():
    given = plain([[0.5, 0.6, 0.0, 0.2, 0.3], [0.1, 0.2, 0.15, 0.0, 0.0]], [0, 0, 0, 1, 1])
    found = contrast(replace(given, reads=given.reads * (given.shares > 0)))
    assert found.difference[0] == pytest.approx(-0.3) and np.isnan(found.difference[1])
