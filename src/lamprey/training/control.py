"""Scores a quick arm at the control sites that lamprey chose, for every comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lamprey.common.arrays import softmax
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.split import TRAIN, units
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.evaluation.control_scores import ChosenControl
from lamprey.evaluation.measure import Predictions, measure
from lamprey.evaluation.metrics import Performance
from lamprey.evaluation.purity import LabelledRows
from lamprey.evaluation.verdict import CHANCE
from lamprey.settings.classes import Classes
from lamprey.settings.training import Arm, Hardware
from lamprey.stats.scoring import uniform
from lamprey.training.arm import fit
from lamprey.training.task import Job, Task

SHARED_ENOUGH = 0.5
QUALITIES = "base_quality"


@dataclass(frozen=True)
class QuickArm:
    arm: Arm
    seed: int
    threads: int

    def score_all(
        self, corpus: TensorCorpus, comparisons: Mapping[str, Classes]
    ) -> tuple[dict[str, ChosenControl], dict[str, str]]:
        """Returns the comparisons' scores, and why the others have none."""
        scores, unchecked, labels = {}, {}, set(corpus.table.codes("label")[1])
        for name, classes in comparisons.items():
            present = {
                class_name: tuple(label for label in members if label in labels)
                for class_name, members in classes.items()
            }
            if lacking := [class_name for class_name, members in present.items() if not members]:
                unchecked[name] = f"too few reads of {lacking[0]} reach one"
                continue
            try:
                scores[name] = self._explained(corpus, self._score(corpus, name, present))
            except LampreyError as error:
                unchecked[name] = f"no model could be trained there ({error})"
        return scores, unchecked

    def _explained(self, corpus: TensorCorpus, found: Performance) -> ChosenControl:
        """Tries a score above chance again without base qualities, which often differ by run."""
        view, without = self.arm.view, None
        seen = set(view.use_channels or corpus.spec.channels) - set(view.drop_channels)
        if found.intervals.get("auroc", (0, 1))[0] > CHANCE and seen > {QUALITIES}:
            view = view.model_copy(update={"drop_channels": (*view.drop_channels, QUALITIES)})
            blind = replace(self, arm=self.arm.model_copy(update={"view": view}))
            without = blind._score(corpus, found.comparison, found.classes).auroc
        return ChosenControl(**dict(found), auroc_without_qualities=without)

    def _arm_for(self, comparison: ComparisonRows) -> Arm:
        """Evens out the classes at each position, if most chunks lie where all classes have some.

        Else a class with longer reads would be known by the further positions that it reaches.
        """
        corpus, rows = comparison.corpus, comparison.rows(TRAIN)
        positions = units(corpus.table, corpus.manifest, "site", corpus)[rows]
        of_row = np.unique(positions, return_inverse=True)[1]
        has_class = np.zeros((len(rows), len(comparison.classes)), bool)
        has_class[of_row, comparison.targets[rows]] = True
        is_shared = has_class[of_row].all(axis=1)
        if self.arm.sampling.confound or is_shared.sum() <= SHARED_ENOUGH * len(rows):
            return self.arm
        sampling = self.arm.sampling.model_copy(update={"confound": "site"})
        return self.arm.model_copy(update={"sampling": sampling})

    def _score(self, corpus: TensorCorpus, name: str, classes: Classes) -> Performance:
        task = Task.of(
            corpus, classes, self._arm_for(ComparisonRows.of(corpus, classes)), self.seed
        )
        comparison, job = task.comparison(), Job(Hardware(), self.threads, Path())
        ((_, test), *_) = comparison.tests()
        fits = list(task.folds()) if corpus.manifest.is_pooled else [replace(task, val_rows=test)]
        rows = np.concatenate([part.val_rows for part in fits])
        probabilities = softmax(np.concatenate([fit(part, job).val_logits for part in fits]))
        found = Predictions(rows, task.targets[rows], probabilities, probabilities.argmax(axis=1))
        labelled = LabelledRows(comparison, rows, {})
        performance = measure(found, labelled, uniform(len(classes)), name, self.seed)
        return performance.model_copy(update={"by_reference": ()})
