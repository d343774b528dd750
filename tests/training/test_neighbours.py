"""Where every base of a kind is modified, a model sees only its own, and errs as on lone ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import convolve1d
from support.commands import lamprey
from support.planted import BASES, SITE, SPEC, chunks_of, corpus_of, saved, telltale_reads
from support.stages import finish

from lamprey.arms.trained import CONFIG_FILE, ArmConfig
from lamprey.arms.view import lone_rows
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.split import VAL
from lamprey.model.runtime import ModelFile
from lamprey.settings.chunks import BASE_CHANNELS

G, CLASSES = 2, {"a": ("a",), "b": ("b",)}
FOOTPRINT = [0.5, -1, 2, 1.2, -0.6]
CHANGES = {
    "every G": lambda bases: bases == G,
    "the site": lambda bases: np.broadcast_to(np.arange(bases.shape[1]) == SITE, bases.shape),
    "every base": lambda bases: np.ones(bases.shape),
}


def corpus(changed, count=1200):
    bases, _, dwells = telltale_reads(count)
    bases[:, SITE], targets = G, np.arange(count) // 10 % 2
    levels = np.random.default_rng(1).normal(size=bases.shape)
    levels += 2 * targets[:, None] * CHANGES[changed](bases)
    return corpus_of(chunks_of(bases, levels, dwells), targets)


@pytest.mark.parametrize("changed", CHANGES)
def test_an_arm_is_narrowed_only_where_the_neighbours_are_modified(tmp_path, changed):
    folder = saved(corpus(changed), tmp_path / "corpus")
    lamprey("train", folder, "--model", "kernel", "--threads", 1, "--out", tmp_path / "arm")
    seen = ArmConfig.load(tmp_path / "arm" / CONFIG_FILE).view.feature_bases
    assert seen == ((3, 3) if changed == "every G" else (5, 5))


def test_error_rates_come_from_lone_modified_sites_and_all_plain_ones():
    comparison = ComparisonRows.of(corpus("every G", 5000), CLASSES)
    rows = comparison.rows(VAL)
    is_lone = (comparison.corpus.chunks.kmer[rows][:, [4, 6]] != G).all(axis=1)
    for modified in range(2):
        is_modified = comparison.targets[rows] == modified
        logits = np.eye(2)[comparison.targets[rows]] * (1 + is_modified * ~is_lone)[:, None]
        assert (lone_rows(comparison, rows, logits) == (is_lone | ~is_modified)).all()
    assert lone_rows(ComparisonRows.of(corpus("the site"), CLASSES), rows[:100], logits[:100]).all()


def footprints(bases, is_modified, random):
    """Chunks in which each modified base moves the levels of five."""
    levels = random.normal(size=bases.shape) + convolve1d(is_modified * 1.0, FOOTPRINT)
    chunks = chunks_of(bases, levels, random.integers(3, 8, bases.shape))
    letters = bases[:, None, SITE - 5 : SITE + 6] == np.arange(4)[:, None]
    return replace(chunks, features=np.hstack([chunks.features[:, 2:3], letters]))


@pytest.mark.slow
def test_a_lone_site_among_plain_bases_of_its_kind_is_estimated_rightly(tmp_path):
    random, targets = np.random.default_rng(0), np.arange(8000) // 10 % 2
    bases = random.integers(4, size=(len(targets), BASES))
    bases[:, SITE] = G
    spec = SPEC.model_copy(update={"channels": ("level_std", *BASE_CHANNELS)})
    in_vitro = footprints(bases, (bases == G) * targets[:, None], random)
    folder = saved(corpus_of(in_vitro, targets, spec=spec), tmp_path / "corpus")
    lamprey("train", folder, "--model", "trees", "--trees", 60, "--out", tmp_path / "arm")
    finish(tmp_path, folder, tmp_path / "arm")
    crowded = bases[(bases[:, SITE - 3 : SITE + 4] == G).sum(axis=1) > 2]
    in_cell = footprints(crowded, np.broadcast_to(np.arange(BASES) == SITE, crowded.shape), random)
    model = ModelFile.open(tmp_path / "model.onnx")
    estimates = model.metadata.error_rates.read_estimates(model.classifier.outputs(in_cell), [1])
    assert estimates.mean(axis=0)[0] == pytest.approx([1, 1, 1], abs=0.12)
