"""Scores each comparison at its control sites, and gives those scores to the verdict.

Control sites that the user names go through train and evaluate like the real ones. Those that
lamprey chooses are scored here, by a kernel arm. Both end as `ControlScores`.
"""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from lamprey.arms.fitting import cross_validate
from lamprey.arms.linear import LinearModel
from lamprey.arms.task import JobResources, TrainingTask, matched
from lamprey.common.arrays import Array, softmax
from lamprey.common.messages import collected_warnings, log
from lamprey.common.outputs import refuse_overwrite, remove, whole_folder
from lamprey.control.sites import ControlCutter, ControlOptions, NoControlError
from lamprey.corpus.baseline import ModelChunks, measured_channels
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.manifest import MANIFEST_FILE
from lamprey.corpus.split import TEST, TRAIN, units
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.trnas import SiteNumbers, TrnaRows, are_tied, baseline_label, comparison_rows
from lamprey.errors import LampreyError
from lamprey.evaluate.measure import Predictions, measure
from lamprey.evaluate.metrics import QUALITIES, ControlResult, Metrics
from lamprey.evaluate.purity import LabelledRows
from lamprey.evaluate.verdict import auroc_interval, is_by_qualities, is_clearly_lower, judge
from lamprey.model.verdict import Verdict
from lamprey.settings.base import Settings, UserPath, added
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.classes import Classes, one_class_a_label
from lamprey.settings.document import Document
from lamprey.settings.flags import Command
from lamprey.settings.split import SPLITS
from lamprey.settings.training import Arm, Hardware, Sampling
from lamprey.stats.scoring import auroc, uniform

CONTROL_SCORES_FILE = "scores.json"
# Below this AUROC, nothing looks for the cause of a control's score.
NOTABLE_AUROC = 0.6
# Classes are evened out by position if more than this share of chunks lie where all have some.
SHARED_ENOUGH = 0.5
# They are too if that leaves this many chunks of each.
ENOUGH_SHARED_CHUNKS = 100
# With baselines, a class with fewer chunks to train or test on is left out of the control.
FEWEST_CHUNKS = 5
# This many chunks of each class show whether qualities differ. Named sites may have millions.
QUALITY_CHUNKS = 500
# In a gap, the arm sees this many bases on each side, so it stays well inside the gap.
NARROW_BASES = 1
# At fewer like bases, a run's shift of some k-mers' levels is easier to learn than in the gaps.
FEWEST_POSITIONS = 100


class ControlScores(Document):
    FORMAT: ClassVar[str] = "lamprey control scores"

    # Describes the sites that lamprey chose. It is empty if it found none.
    sites: str = ""
    # Every comparison has either its scores, or the reason why it has none.
    scores: dict[str, ControlResult] = {}
    unchecked: dict[str, str] = {}
    # For each notable score, that of an arm which sees no base qualities.
    without_qualities: dict[str, ControlResult] = added({})
    # Why no site was found at all.
    why_none: str = added("")

    @classmethod
    def at_named_sites(cls, metrics_files: Mapping[str, Path]) -> Self:
        """Loads what `lamprey evaluate` wrote for each comparison at the user's control sites."""
        loaded = {name: Metrics.load(path) for name, path in metrics_files.items()}
        return cls(scores={name: ControlResult.of(metrics) for name, metrics in loaded.items()})

    def of(self, metrics: Metrics) -> ControlResult | None:
        """Returns a model's control: one without base qualities, if the model sees none."""
        without = {} if QUALITIES in metrics.importance.channels else self.without_qualities
        return (self.scores | without).get(metrics.comparison)

    def verdict_on(self, metrics: Metrics, on_reference: bool) -> Verdict:
        why_unchecked = self.unchecked.get(metrics.comparison, "")
        return judge(metrics, self.of(metrics), on_reference, why_unchecked)


class VerdictInputs(Settings):
    metrics: UserPath = Field(description="The output of `lamprey evaluate`.")
    control: UserPath | None = Field(
        None,
        description="The folder written by `lamprey control`, or the metrics at your own control "
        "sites.",
    )

    def judge(self, spec: ChunkSpec) -> tuple[Metrics, Verdict]:
        metrics = Metrics.load(self.metrics)
        return metrics, self._controls(metrics).verdict_on(metrics, spec.anchor == "reference")

    def _controls(self, metrics: Metrics) -> ControlScores:
        name, path = metrics.comparison, self.control
        if path is None:
            return ControlScores()
        if path.is_dir():
            controls = ControlScores.load(path / CONTROL_SCORES_FILE)
        else:
            controls = ControlScores.at_named_sites({name: path})
        result = controls.of(metrics)
        if name in controls.unchecked or (result and set(result.classes) <= set(metrics.classes)):
            return controls
        raise LampreyError(f"{path}: it has no scores of the comparison {name}; give its control")


@dataclass(frozen=True)
class QuickArm:
    """A kernel arm that is trained and scored in memory."""

    arm: Arm
    seed: int
    threads: int

    def with_view(self, **changes: object) -> Self:
        view = self.arm.view.model_copy(update=changes)
        return replace(self, arm=self.arm.model_copy(update={"view": view}))

    def without_qualities(self, corpus: TensorCorpus) -> Self | None:
        """Returns None if the arm sees no base qualities, or nothing else."""
        view = self.arm.view
        seen = set(view.use_channels or corpus.spec.channels) - set(view.drop_channels)
        dropped = (*view.drop_channels, QUALITIES)
        return self.with_view(drop_channels=dropped) if seen > {QUALITIES} else None

    def score(self, comparison: ComparisonRows, name: str) -> ControlResult:
        task, (_, test) = self._task(comparison), comparison.tests()[0]
        is_pooled = comparison.corpus.manifest.is_pooled
        found = self._predict(task.folds() if is_pooled else [replace(task, val_rows=test)])
        return _result(_evenly_mixed(found, comparison, self.seed), comparison, name, self.seed)

    def validation_auroc(self, comparison: ComparisonRows) -> float:
        task, most = self._task(comparison), QUALITY_CHUNKS * len(comparison.classes)
        folds = task.folds() or [task]
        found = self._predict(
            [replace(f, val_rows=comparison.thinned(f.val_rows, most)) for f in folds]
        )
        return auroc(found.probabilities, found.targets)

    def _predict(self, folds: list[TrainingTask]) -> Predictions:
        held_out = cross_validate(folds, JobResources(Hardware(), self.threads, Path()))
        return _predictions(held_out.rows, held_out.logits, folds[0].targets)

    def _task(self, comparison: ComparisonRows) -> TrainingTask:
        """Returns the arm's task, with the classes evened out at each position if they share most.

        Otherwise the further positions that longer reads reach would give their class away.
        """
        corpus, rows, arm = comparison.corpus, comparison.rows(TRAIN), self.arm
        if not arm.sampling.confound and _share_sites(comparison, rows):
            sampling = arm.sampling.model_copy(update={"confound": "site"})
            arm = arm.model_copy(update={"sampling": sampling})
        return TrainingTask.of(corpus, comparison.classes, arm, self.seed, baselines=False)


def _predictions(rows: Array, logits: Array, targets: Array) -> Predictions:
    probabilities = softmax(logits)
    return Predictions(rows, targets[rows], probabilities, probabilities.argmax(axis=1))


def _share_sites(comparison: ComparisonRows, rows: Array) -> bool:
    """Tells whether enough of these rows lie at positions that every class covers."""
    if not comparison.is_on_reference:
        return False
    counts = SiteNumbers.of(comparison.table).by_class(rows, comparison.targets)
    counts *= comparison.counts(rows)[:, None]
    is_most = counts[:, counts.all(axis=0)].sum() > SHARED_ENOUGH * len(rows)
    return bool(is_most or counts.min(axis=0).sum() >= ENOUGH_SHARED_CHUNKS)


def _evenly_mixed(found: Predictions, comparison: ComparisonRows, seed: int) -> Predictions:
    """Evens out the scored rows too, where the classes are different mixes of the molecules."""
    rows, targets = found.rows, comparison.targets
    if _share_sites(comparison, rows) and are_tied(SiteNumbers.of(comparison.table), rows, targets):
        return found[np.isin(rows, matched(comparison, targets, rows, "site", seed))]
    return found


def _result(found: Predictions, comparison: ComparisonRows, name: str, seed: int) -> ControlResult:
    labelled = LabelledRows(comparison, found.rows, {})
    scores = measure(found, labelled, {}, uniform(len(comparison.classes)), name, seed)
    return ControlResult(**dict(scores) | {"by_reference": ()})


def _score_with_baselines(
    corpus: TensorCorpus, classes: Classes, label: str, name: str, seed: int
) -> ControlResult:
    """Scores a linear arm with each tRNA's own signal taken off, as at the site.

    Training and test each get half of the uncharged reads. An error in a baseline that they shared
    would look like a run effect.
    """
    comparison = _trnas_at_controls(corpus, classes, label)
    halves = (comparison.baseline_of(comparison.uncharged[half::2]) for half in (0, 1))
    trained, tested = (ModelChunks(corpus, baseline) for baseline in halves)
    columns = [corpus.spec.channels.index(channel) for channel in measured_channels(corpus.spec)]
    logits, pairs = [], comparison.tests()
    with threadpool_limits(1):
        for train, test in pairs:
            features, targets = trained.take(train).features[:, columns], comparison.targets[train]
            noise = trained.shared_noise(train, targets)
            model = LinearModel.fit(features, targets, np.ones(len(train)), noise)
            logits.append(model(tested.take(test).features[:, columns]))
    rows = np.concatenate([test for _, test in pairs])
    found = _predictions(rows, np.concatenate(logits), comparison.targets)
    return _result(found, comparison, name, seed)


def _trnas_at_controls(corpus: TensorCorpus, classes: Classes, label: str) -> TrnaRows:
    """Returns the comparison of those classes whose tRNAs have control sites with baselines."""
    kept = {name: its for name, its in _with_labels_in(corpus, classes).items() if its}
    while len(kept) > 1 and label in corpus.table.codes("label")[1]:
        comparison = comparison_rows(corpus, kept, label)
        assert isinstance(comparison, TrnaRows)
        counts = np.min([comparison.counts(comparison.rows(at)) for at in (TRAIN, TEST)], axis=0)
        few = {name for name, count in zip(kept, counts, strict=True) if count < FEWEST_CHUNKS}
        if not (few := few.union(comparison.unlearned)):
            return comparison
        kept = {name: its for name, its in kept.items() if name not in few}
    raise NoControlError("too few reads reach one that the uncharged reads reach too")


class _Run(Document):
    """The part of a run's record that names its comparisons."""

    FORMAT: ClassVar[str] = "lamprey run"

    comparisons: dict[str, Classes]


class ControlCommand(ControlOptions, Command):
    """lamprey control corpus --samples samples.tsv --reference ref.fa --out control"""

    comparisons_of: UserPath | None = Field(
        None, description="A run.json, whose comparisons are scored. Default: one of all labels."
    )

    def run(self) -> None:
        record = self.comparisons_of
        inputs = [self.corpus, self.samples, self.reference, self.chunks, record]
        refuse_overwrite([self.out], inputs)
        run_control(self, _Run.load(record).comparisons if record else None)


def run_control(options: ControlOptions, comparisons: Mapping[str, Classes] | None) -> None:
    """Writes the folder of chosen control sites. By default, all labels are one comparison."""
    corpus = TensorCorpus.open(options.corpus)
    comparisons = comparisons or {"all": one_class_a_label(corpus.table.codes("label")[1])}
    with whole_folder(options.out, CONTROL_SCORES_FILE) as folder:
        # The stages at the real sites have already given every warning about these reads.
        with tempfile.TemporaryDirectory(dir=folder) as scratch, collected_warnings(quiet=True):
            cutter = ControlCutter(corpus, options, Path(scratch))
            try:
                found = ControlScores(sites=_write_chunks(cutter, options.chunks, folder))
            except NoControlError as why:
                found = ControlScores(
                    unchecked=dict.fromkeys(comparisons, str(why)), why_none=str(why)
                )
            if not (found.why_none or options.only_cut):
                arm = Arm(model="kernel", view=options.view, sampling=options.sampling)
                quick = QuickArm(arm, cutter.splitter.seed, options.threads)
                scored = _score_all(quick, TensorCorpus.open(folder), comparisons, cutter)
                found = scored.model_copy(update={"sites": found.sites})
        for path in list(folder.iterdir()) if found.why_none else ():
            remove(path)
        found.save(folder / CONTROL_SCORES_FILE)
    for name, result in found.scores.items():
        log.info("%s: AUROC %.3f at the control sites", name, result.auroc)
    for name, reason in found.unchecked.items():
        log.info("%s was not checked at control sites, as %s", name, reason)


def _write_chunks(cutter: ControlCutter, earlier: Path | None, folder: Path) -> str:
    """Cuts the control chunks or copies an earlier job's, and returns the sites' description."""
    if earlier is None:
        return cutter.write_like_bases(folder)
    found = ControlScores.load(earlier / CONTROL_SCORES_FILE)
    if found.why_none:
        raise NoControlError(found.why_none)
    shutil.copytree(earlier, folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    return found.sites


def _score_all(
    quick: QuickArm, corpus: TensorCorpus, comparisons: Mapping[str, Classes], cutter: ControlCutter
) -> ControlScores:
    scores, without_qualities, unchecked = {}, {}, {}
    blind = quick.without_qualities(corpus)
    for name, classes in comparisons.items():
        try:
            if label := baseline_label(ComparisonRows.of(cutter.corpus, classes)):
                scores[name] = _score_with_baselines(corpus, classes, label, name, quick.seed)
                continue
            comparison = _comparison_at_controls(corpus, classes)
        except NoControlError as why:
            unchecked[name] = str(why)
            continue
        found = quick.score(comparison, name)
        if blind and found.auroc >= NOTABLE_AUROC:
            without = blind.score(comparison, name)
            found = found.model_copy(update={"auroc_without_qualities": without.auroc})
            without_qualities[name] = _score_in_gaps(blind, comparison, without, cutter) or without
        scores[name] = _score_in_gaps(quick, comparison, found, cutter) or found
    return ControlScores(scores=scores, without_qualities=without_qualities, unchecked=unchecked)


def _score_in_gaps(
    quick: QuickArm, comparison: ComparisonRows, found: ControlResult, cutter: ControlCutter
) -> ControlResult | None:
    """Returns the score in the gaps, if it shows that every base of the site's kind is modified.

    A run effect is as strong in the gaps as at like bases, when the arm sees as little of each.
    """
    corpus, name = comparison.corpus, found.comparison
    positions = np.unique(units(corpus.table, corpus.manifest, "site", corpus))
    if found.auroc < NOTABLE_AUROC or len(positions) < FEWEST_POSITIONS:
        return None
    seen = quick.arm.view.crop_bases or corpus.spec.feature_bases
    narrow = quick.with_view(crop=None, crop_bases=tuple(min(n, NARROW_BASES) for n in seen))
    at_like_bases = narrow.score(comparison, name)
    if auroc_interval(at_like_bases)[0] < NOTABLE_AUROC or cutter.gaps is None:
        return None
    try:
        in_gaps = narrow.score(_comparison_at_controls(cutter.gaps, comparison.classes), name)
    except NoControlError:
        return None
    in_gaps = in_gaps.model_copy(update={"auroc_at_like_bases": at_like_bases.auroc})
    return in_gaps if is_clearly_lower(in_gaps, at_like_bases) else None


def _comparison_at_controls(corpus: TensorCorpus, classes: Classes) -> ComparisonRows:
    """Returns the comparison less the labels that reach no control, or raises `NoControlError`."""
    present = _with_labels_in(corpus, classes)
    counts = np.array([len(its) for its in present.values()])
    if counts.all():
        comparison = ComparisonRows.of(corpus, present)
        counts = np.min([comparison.counts(comparison.rows(at)) for at in range(len(SPLITS))], 0)
        if counts.all():
            return comparison
    raise NoControlError(f"too few reads of {list(classes)[counts.argmin()]} reach one")


def _with_labels_in(corpus: TensorCorpus, classes: Classes) -> Classes:
    """Returns each class with those of its labels that the corpus has, which may be none."""
    labels = corpus.table.codes("label")[1]
    return {name: tuple(each for each in its if each in labels) for name, its in classes.items()}


def qualities_differ(task: TrainingTask, control: Path, threads: int) -> bool:
    """Tells whether an arm must drop base qualities, because they differ at the control sites.

    An arm keeps channels that the user named, or that it takes from an earlier arm.
    """
    arm = task.config.arm
    if arm.view.use_channels or arm.network.start_from or "features" not in arm.info.inputs:
        return False
    # Where lamprey found no control site, the folder holds only the reason.
    if (control / CONTROL_SCORES_FILE).is_file() and not (control / MANIFEST_FILE).exists():
        return False
    corpus, sampling = TensorCorpus.open(control), Sampling(max_chunks_per_class=QUALITY_CHUNKS)
    kernel = Arm(model="kernel", view=arm.view, sampling=sampling)
    quick = QuickArm(kernel, task.config.seed, threads)
    if not (blind := quick.without_qualities(corpus)):
        return False
    try:
        comparison = _comparison_at_controls(corpus, task.config.classes)
    except NoControlError:
        return False
    score = quick.validation_auroc(comparison)
    return score >= NOTABLE_AUROC and is_by_qualities(score, blind.validation_auroc(comparison))
