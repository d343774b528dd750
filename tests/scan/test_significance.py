"""The scan's statistics, on sums that are drawn without reads."""

import numpy as np
import pytest

from lamprey.scan import null
from lamprey.scan.contrasts import Design, compared_batches
from lamprey.scan.null import Null, QValues, sample_positions
from lamprey.scan.peaks import find_summits, least_shares
from lamprey.scan.positions import MEASURES, Neighbours, PositionSums

LENGTH = 6_000
SITES = np.arange(100, LENGTH, 200)


def shifted(sites, size=1.2, measure="level", steps=range(3)):
    """Changes a measure at each site and the two bases after it."""
    shift = np.zeros((LENGTH, 6))
    for step in steps:
        shift[sites + step, MEASURES.index(measure)] = size
    return shift


def drawn(shifts, seed=0, depth=100, runs=0.1, share=1):
    """One replicate for each shift, which a share of its reads have.

    Each run adds an offset with heavy tails at every position. `depth` goes by position, or by
    position and replicate.
    """
    rng, shape = np.random.default_rng(seed), (LENGTH, len(shifts), 6)
    counts = np.broadcast_to(depth if np.ndim(depth) == 2 else np.c_[depth], shape[:2])
    reads = counts[:, :, None]
    shifts = np.stack([np.broadcast_to(shift, (LENGTH, 6)) for shift in shifts], axis=1)
    means = share * shifts + runs * rng.standard_t(8, shape)
    means += rng.normal(size=shape) / np.sqrt(reads)
    squares = rng.chisquare(reads - 1, shape) * (1 + share * (1 - share) * shifts**2)
    squares += reads * means**2
    zeros = np.zeros(LENGTH, int)
    return PositionSums(
        zeros, zeros > 0, np.arange(LENGTH), zeros + 1, counts, 0 * counts, reads * means, squares
    )


def scanned(positions, classes=(0, 1), molecule="dna", batches=None):
    """The null, each position's p value, and the peaks."""
    neighbours = Neighbours(positions, molecule)
    design = Design.of(positions, classes, batches or [""] * len(classes))
    fitted = Null.fit(positions, design, neighbours)
    tested = fitted.test(positions, neighbours)
    summits = np.flatnonzero(find_summits(tested, neighbours, molecule))
    q = QValues.of(tested.p[summits], len(positions)).q_values(tested.p[summits])
    return fitted, tested.p, summits[q <= 0.05]


def near(places, others, within=2):
    return (abs(places[:, None] - others) <= within).any(axis=1)


@pytest.mark.parametrize("depth", [10, 100, 100_000, np.geomspace(5, 5_000, LENGTH).astype(int)])
def test_runs_that_differ_everywhere_give_no_peak_at_any_depth(depth):
    fitted, p, peaks = scanned(drawn([0, 0], depth=depth))
    assert not len(peaks)
    assert np.mean(p < 0.01) < 0.01
    assert 0.4 < np.median(p) < 0.6
    assert not fitted.most_differ


def test_sites_are_found_once_each_and_false_peaks_are_rare():
    found = [scanned(drawn([0, shifted(SITES, 1.5)], seed))[2] for seed in range(4)]
    assert min(near(SITES, peaks).mean() for peaks in found) > 0.9
    assert max(near(peaks, SITES).sum() for peaks in found) <= len(SITES)
    assert near(np.concatenate(found), SITES).mean() >= 0.95


def test_a_difference_in_one_replicate_alone_is_no_peak():
    real, artefacts = SITES[::2], SITES[1::2]
    positions = drawn([0, 0, shifted(real, 1.5), shifted(real, 1.5) + shifted(artefacts, 4)])
    peaks = scanned(positions, (0, 0, 1, 1))[2]
    assert near(real, peaks).mean() > 0.9
    assert not near(artefacts, peaks).any()


def test_where_most_positions_differ_only_replicates_can_show_the_sites():
    dense = shifted(np.arange(0, LENGTH - 3, 6), 1.5)
    alone, _, few = scanned(drawn([0, dense]))
    replicated, _, many = scanned(drawn([0, 0, dense, dense]), (0, 0, 1, 1))
    assert alone.most_differ
    assert replicated.most_differ
    assert len(few) < 10
    assert len(many) > LENGTH / 12


def test_noisy_replicates_are_not_taken_for_a_difference_between_classes():
    fitted, _, peaks = scanned(drawn([0] * 4, runs=0.3), (0, 0, 1, 1))
    assert not fitted.most_differ
    assert not len(peaks)


def test_a_weaker_dwell_at_the_motor_joins_its_site_in_rna_alone():
    sites = shifted(SITES, 2.5, steps=(-2, -1, 0))
    positions = drawn([0, sites + shifted(SITES + 10, 2.5, "dwell", (-1, 0))])
    in_dna, in_rna = (scanned(positions, molecule=each)[2] for each in ("dna", "rna"))
    assert near(SITES + 10, in_dna).mean() > 0.9
    assert near(SITES, in_rna).all()
    assert not near(SITES + 10, in_rna).any()


def test_a_weaker_site_of_rna_is_not_taken_for_the_motors_echo():
    both = shifted(SITES, 2.5, steps=(-2, -1, 0)) + shifted(SITES + 10, 1.3, steps=(-2, -1, 0))
    assert near(SITES + 10, scanned(drawn([0, both]), molecule="rna")[2]).mean() > 0.8


@pytest.mark.parametrize("gap", [3, 4, 6])
def test_close_sites_get_a_peak_each_and_a_wide_one_gets_one(gap):
    pairs, wide = np.r_[SITES[::2], SITES[::2] + gap], SITES[1::2]
    shift = shifted(pairs, 1.2) + shifted(pairs, 1.2, "mismatch", [0])
    peaks = scanned(drawn([0, shift + shifted(wide, 1.5, steps=range(-1, 5))]))[2]
    assert near(pairs, peaks, 1).mean() > 0.95
    assert near(peaks, wide, 8).sum() == len(wide)


def test_ten_times_the_reads_find_weaker_sites_though_runs_differ_as_much():
    def found(share, depth):
        peaks = scanned(drawn([0, shifted(SITES, 2.5)], depth=depth, share=share))[2]
        assert near(peaks, SITES, 3).sum() >= 0.9 * len(peaks)
        return near(SITES, peaks).mean()

    assert found(0.5, 60) > 0.8 > 0.2 > found(0.15, 60)
    assert found(0.15, 600) > 0.8 > 0.3 > found(0.08, 600)
    assert found(0.08, 6_000) > 0.5


def test_the_sites_common_pattern_finds_weak_ones(monkeypatch):
    positions = drawn([0, shifted(SITES, 0.75) + shifted(SITES[::5], 1)])
    taught = scanned(positions)[2]
    monkeypatch.setattr(null, "FEWEST_SITES", LENGTH)
    assert near(SITES, taught).mean() > near(SITES, scanned(positions)[2]).mean() + 0.2
    assert near(taught, SITES).mean() >= 0.9


@pytest.mark.parametrize("share", [0.25, 0.5, 1])
def test_the_bound_is_under_the_modified_share_and_not_far_under(share):
    positions = drawn([shifted(SITES, 4), 0], depth=300, share=share)
    fitted, _, peaks = scanned(positions)
    bounds = least_shares(
        positions, peaks[near(peaks, SITES)], fitted, Neighbours(positions, "dna")
    )
    assert len(bounds) == len(SITES)
    assert np.median(bounds) > share / 3
    assert np.mean(bounds > share) < 0.05


def test_classes_are_compared_within_their_batches():
    """One batch has differences of its own, and most of one class's reads."""
    real, of_batch = SITES[::2], SITES[1::2]
    site, batch = shifted(real, 1.2), shifted(np.r_[real, of_batch], 3)
    positions = drawn([0, site, batch, site + batch], depth=np.array([[400, 40, 40, 400]]))
    paired = scanned(positions, (0, 1, 0, 1), batches=list("aabb"))[2]
    assert near(real, paired).mean() > 0.9
    assert not near(of_batch, paired).any()
    assert near(real, scanned(positions, (0, 1, 0, 1))[2]).mean() < 0.5


def test_a_difference_in_one_batch_alone_is_no_peak():
    real, artefacts = SITES[::2], SITES[1::2]
    positions = drawn([0, shifted(real, 1.5), 0, shifted(real, 1.5) + shifted(artefacts, 4)])
    peaks = scanned(positions, (0, 1, 0, 1), batches=list("aabb"))[2]
    assert near(real, peaks).mean() > 0.9
    assert not near(artefacts, peaks).any()


def test_batches_may_each_hold_other_classes():
    positions = drawn([shifted(SITES, 2), 0, 0, 0])
    assert near(SITES, scanned(positions, (0, 2, 1, 2), batches=list("aabb"))[2]).mean() > 0.9


def test_batches_that_cannot_be_compared_within_form_one():
    assert compared_batches((0, 0, 1, 1), list("aabb")) == ("",) * 4
    assert compared_batches((0, 1, 0, 1), list("aabc")) == ("a", "a", "", "")
    assert compared_batches((0, 1, 2), list("aab")) == ("",) * 3


@pytest.mark.parametrize("length", [4, 15, 30, 59])
def test_a_scan_of_few_positions_has_valid_p_values(length):
    """Runs differ by more than chance, so their variance must be learned from those few."""
    positions = drawn([0, 0], depth=1_000, runs=0.15)
    scans = [scanned(positions[at : at + length]) for at in range(0, LENGTH, 60)]
    p = np.concatenate([p for _, p, _ in scans])
    assert np.mean(p < 0.05) <= 0.05
    assert np.mean(p < 0.01) <= 0.01
    assert np.mean([len(peaks) > 0 for *_, peaks in scans]) <= 0.05


def test_a_scan_of_few_positions_still_finds_a_strong_site():
    positions = drawn([0, shifted(SITES, 2)])
    assert np.mean([len(scanned(positions[at - 25 : at + 25])[2]) for at in SITES]) > 0.8


def test_the_sample_of_many_positions_is_bounded_and_ignores_block_ends(monkeypatch):
    monkeypatch.setattr(null, "MOST_SAMPLED", 4_000)
    positions = drawn([0, 0])
    one, other = (
        sample_positions(positions[start : start + size] for start in range(0, LENGTH, size))
        for size in (LENGTH, 77)
    )
    assert 500 <= len(one) <= 2_000
    assert one.position.tolist() == other.position.tolist()
