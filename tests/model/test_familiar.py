"""What a model records of its training chunks and reads."""

from dataclasses import replace

import numpy as np
import pytest
from support import planted

from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.model_inputs import resolve_view
from lamprey.model import trained_on as seen_reads
from lamprey.model.trained_on import NEW_CONTEXT, ODD_SIGNAL, SeenReads, describe_training
from lamprey.settings.view import ViewSettings

TRAINING, NEW = planted.planted(1000), planted.planted(400, seed=1).chunks


def cpg_contexts(count, seed):
    kmers = np.random.default_rng(seed).integers(4, size=(count, 11), dtype=np.uint8)
    kmers[:, 5:7] = 1, 2
    return kmers


def described(contexts, **view):
    corpus = planted.with_values(TRAINING, kmer=np.resize(contexts, (len(TRAINING), 11)))
    comparison = ComparisonRows.of(corpus, {"a": ("a",), "b": ("b",)})
    shown = resolve_view(ViewSettings(**view), ["features"], corpus)
    return describe_training(comparison, np.arange(len(corpus)), [shown])


def flagged(familiar, contexts, bit=NEW_CONTEXT | ODD_SIGNAL, chunks=NEW):
    chunks = replace(chunks, kmer=np.resize(contexts, (len(chunks), 11)))
    return np.mean(familiar.marks(chunks, planted.SPEC) & bit > 0)


@pytest.mark.parametrize("sites", [1, 4, 20])
def test_a_model_of_a_few_sites_knows_those_and_no_other(sites):
    trained = cpg_contexts(sites, 0)
    familiar = described(trained)
    assert flagged(familiar, trained) < 0.05
    assert flagged(familiar, cpg_contexts(400, 1), NEW_CONTEXT) > 0.95


@pytest.mark.parametrize("sites", [200, 1000])
def test_a_model_of_hundreds_of_sites_knows_most_new_ones_but_no_other_base(sites):
    familiar, new = described(cpg_contexts(sites, 0)), cpg_contexts(400, 1)
    assert flagged(familiar, new) < 0.1
    new[:, 5] = 3
    assert flagged(familiar, new) == 1
    assert len(familiar.model_dump_json()) < 2000


def test_miscalled_bases_around_one_site_do_not_make_its_new_reads_unfamiliar():
    def miscalled(seed):
        kmers, noise = np.resize(cpg_contexts(1, 0), (1000, 11)), cpg_contexts(1000, seed)
        return np.where(np.random.default_rng(seed).random(kmers.shape) < 0.15, noise, kmers)

    assert flagged(described(miscalled(1)), miscalled(2)) < 0.05


@pytest.mark.parametrize(("mask", "hidden"), [("before", slice(0, 5)), ("after", slice(6, 11))])
def test_masked_bases_are_neither_stored_nor_compared(mask, hidden):
    trained = cpg_contexts(3, 0)
    familiar, other_side = described(trained, mask=mask), (trained + 1) % 4
    other_side[:, hidden], other_side[:, 5] = trained[:, hidden], trained[:, 5]
    trained[:, hidden] = (trained[:, hidden] + 1) % 4
    assert {len(context) for context in familiar.contexts.split()} == {6}
    assert flagged(familiar, trained, NEW_CONTEXT) == 0
    assert flagged(familiar, other_side, NEW_CONTEXT) == 1


@pytest.mark.parametrize(("channel", "factor"), [("dwell_log", 1.5), ("level_mean", 4)])
def test_signal_outside_the_training_range_counts_where_the_model_sees_it(channel, factor):
    trained, features = cpg_contexts(3, 0), NEW.features.copy()
    features[:, planted.SPEC.channels.index(channel)] *= factor
    odd = replace(NEW, features=features)
    assert flagged(described(trained), trained, ODD_SIGNAL, odd) > 0.9
    assert flagged(described(trained, drop_channels=channel), trained, ODD_SIGNAL, odd) < 0.05


def test_the_record_of_reads_is_exact_until_it_is_full_and_then_a_fair_sample(monkeypatch):
    seen, new = np.random.default_rng(0).integers(2**64, size=(2, 5000), dtype=np.uint64)
    whole = SeenReads.model_validate_json(SeenReads.of(np.r_[seen, seen]).model_dump_json())
    assert whole.count == 5000 and whole.holds(seen).all() and not whole.holds(new).any()
    assert whole.covers(new).all()
    monkeypatch.setattr(seen_reads, "MOST_READS", 500)
    part = SeenReads.of(seen)
    assert not part.is_complete and part.holds(seen).sum() == 500
    assert (part.holds(seen) == part.covers(seen)).all()
    assert part.covers(new).mean() == pytest.approx(0.1, abs=0.02)
