"""Training against a confound that predicts the label in training, and not in the test."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import planted
from support.stages import task_of

from lamprey.arms.fitting import fit, relabelled
from lamprey.arms.task import JobResources
from lamprey.errors import LampreyError
from lamprey.settings.training import Hardware


def confounded(count=1500, agreement=0.9):
    """The run is plain to see. It agrees with the label in the training rows only."""
    random, rows = np.random.default_rng(0), np.arange(count)
    bases, _, dwells = planted.telltale_reads(count)
    labels = rows // 10 % 2
    agrees = random.random(count) < np.where(rows % 10 < 6, agreement, 0.5)
    runs, levels = np.where(agrees, labels, 1 - labels), random.normal(size=bases.shape)
    levels[:, planted.SITE] += 1.8 * labels
    levels[:, planted.SITE - 4 : planted.SITE - 1] += 3 * runs[:, None]
    return planted.corpus_of(planted.chunks_of(bases, levels, dwells), labels, runs=runs), runs


@pytest.mark.parametrize("model", ["trees", "kernel", "feature_net"])
def test_no_arm_learns_the_named_column(tmp_path, model):
    corpus, runs = confounded()

    def aurocs(**settings):
        task = task_of(corpus, model=model, trees=40, epochs=8, **settings)
        logits = fit(
            task, JobResources(Hardware(device="cpu"), 1, tmp_path / str(len(settings)))
        ).val_logits
        scores = logits[:, 1] - logits[:, 0]
        return [roc_auc_score(truth[task.val_rows], scores) for truth in (task.targets, runs)]

    (plain_label, plain_run), (label, run) = aurocs(), aurocs(confound="run")
    assert plain_run > 0.75 and run == pytest.approx(0.5, abs=0.12)
    assert label > plain_label + 0.03


def test_a_column_that_decides_the_label_is_refused():
    with pytest.raises(LampreyError, match="no run has training chunks of every class"):
        task_of(confounded(200, agreement=1)[0], model="trees", confound="run")


def test_the_classes_are_evened_out_again_once_impure_reads_are_relabelled(monkeypatch):
    corpus, runs = confounded(600, agreement=0.5)
    task = task_of(corpus, model="kernel", confound="run")
    impure = dict.fromkeys(corpus.table.codes("sample")[1], 0.8)
    task = task.with_config(purity=impure)

    def fit_kernel(fold, _):
        """Half of one run's reads of the second label look like the first."""
        rows = fold.val_rows
        looks_second = task.targets[rows] * np.maximum(runs[rows], rows % 2)
        logits = np.stack([0 * rows, 8 * looks_second - 4 + np.sin(rows)], axis=1)
        return SimpleNamespace(val_logits=logits, history=None)

    monkeypatch.setattr("lamprey.arms.kernel.fit", fit_kernel)
    after = relabelled(task, JobResources(Hardware(), 1, Path()))
    rows = after.train_rows
    assert (after.targets[rows] != task.targets[rows]).sum() > 10
    for run in (0, 1):
        assert after.targets[rows[runs[rows] == run]].mean() == 0.5
