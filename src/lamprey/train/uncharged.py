"""Fits a discriminant of uncharged reads, and the joint error rates of it and the model."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from lamprey.arms.features import BLOCK
from lamprey.arms.linear import MOST_ROWS, discriminant
from lamprey.arms.trained import Calibration, SelectedArms
from lamprey.common.arrays import Array, blocks, packed, thin_classes
from lamprey.corpus.baseline import ModelChunks
from lamprey.corpus.comparison import LEFT_OUT
from lamprey.corpus.model_inputs import model_inputs
from lamprey.corpus.split import VAL
from lamprey.corpus.trnas import TrnaRows
from lamprey.evaluate.purity import LabelledRows
from lamprey.model.error_rates import (
    UnchargedClass,
    fit_error_rates,
    uncharged_chances,
    with_uncharged,
)
from lamprey.settings.classes import AUTO, Purities
from lamprey.settings.view import View
from lamprey.stats.scoring import uniform
from lamprey.train.site_rates import OverBackground


@dataclass(frozen=True, eq=False)
class _Discriminator:
    comparison: TrnaRows
    view: View
    targets: Array
    """With the uncharged rows as a last class."""

    def fit(self, source: ModelChunks, rows: Array) -> tuple[Array, Array]:
        rows = rows[thin_classes(self.targets[rows], MOST_ROWS)]
        points = self._features(source, rows).reshape(len(rows), -1).astype(float)
        noise = source.shared_noise(rows, self.targets[rows])
        with threadpool_limits(1):
            return discriminant(points, self.targets[rows], np.ones(len(rows)), noise)

    def out_of_fold(self) -> Array:
        """Returns the chance of being uncharged, for each row that some fold leaves out."""
        comparison, chances = self.comparison, np.zeros(len(self.targets))
        for fold, (rest, inside) in enumerate(comparison.folds()):
            source = ModelChunks(comparison.corpus, comparison.baseline(fold))
            uncharged = comparison.uncharged_in(fold)
            fitted = self.fit(source, np.r_[rest, np.setdiff1d(comparison.uncharged, uncharged)])
            for block in blocks(np.r_[inside, uncharged], BLOCK):
                chances[block] = uncharged_chances(self._features(source, block), *fitted)
        return chances

    def _features(self, source: ModelChunks, rows: Array) -> Array:
        return model_inputs(source.take(rows), source.corpus.spec, self.view)["features"]


def fit_uncharged(selected: SelectedArms, calibration: Calibration) -> UnchargedClass | None:
    """Returns None unless the model has baselines, made of reads in none of its classes."""
    comparison, config = selected.comparison, selected.members[0][0].config
    if not isinstance(comparison, TrnaRows):
        return None
    if (comparison.targets[comparison.uncharged] != LEFT_OUT).any():
        return None
    targets, classes = comparison.targets.copy(), len(comparison.classes)
    targets[comparison.uncharged] = classes
    discriminator, charged = _Discriminator(comparison, config.view, targets), comparison.rows(VAL)
    rows = np.r_[charged, comparison.scored_uncharged]
    logits = np.r_[selected.val_logits(), selected.uncharged_logits()]
    chances, prior = discriminator.out_of_fold()[rows], np.array(calibration.prior)
    stated: Purities = {name: share for name, share in config.purity.items() if share != AUTO}
    wider = replace(comparison, classes={**comparison.classes, "": ()}, targets=targets)
    rates = fit_error_rates(
        with_uncharged(calibration.probabilities(logits), prior, chances),
        targets[rows],
        comparison.reads(rows),
        uniform(classes + 1),
        comparison.contexts(rows),
        # The rest of an impure sample is uncharged.
        OverBackground(**vars(LabelledRows(wider, rows, stated).groups), background=classes),
    )
    if rates is None:
        return None
    slopes, bias = discriminator.fit(selected.chunks, np.r_[charged, comparison.uncharged])
    return UnchargedClass(slopes=packed(slopes), bias=bias.tolist(), error_rates=rates)
