"""Writes the contrasts between conditions: one row for each position, or family, and class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lamprey.common.arrays import Array
from lamprey.common.columns import (
    DECIMALS,
    coded_text,
    finite_numbers,
    numbers,
    place_columns,
    position_keys,
    repeated_text,
    texts,
)
from lamprey.common.external_sort import RunWriter
from lamprey.common.table_files import Append, Columns, summary_files
from lamprey.model.metadata import ModelMetadata
from lamprey.model.status import OK, STATUSES
from lamprey.predict.background.correction import takes_background
from lamprey.predict.fractions.summary import as_families
from lamprey.quantify.differences import effect_of, with_losses
from lamprey.quantify.record import PairCounts
from lamprey.quantify.replicates import Design, Replicates
from lamprey.quantify.spread import Spread
from lamprey.quantify.summaries import (
    CROSSING,
    FAMILY,
    CalledSample,
    Study,
    by_status,
    crossing_note,
    judged_batches,
)
from lamprey.samples.contrasts import Contrast, linked_conditions
from lamprey.stats.discoveries import FALSE_DISCOVERY_RATE, significant_digits, with_q_values

# In place of a status, where a sample has no row.
UNCOVERED = OK + 1

# The replicates' spread is fitted to at most so many estimates.
MOST_FITTED = 200_000
FIGURES = ("baseline", "condition", "difference", "low", "high", "p_value")


@dataclass(frozen=True, eq=False)
class JoinedPositions:
    """Some positions, in the order of the references as they were first met."""

    keys: Array
    statuses: list[Array]
    """By class, as (positions, samples): places in `STATUSES`."""
    by_class: list[Replicates]


class JoinedSummaries:
    """Sorts the samples' rows together on disk, as they may not fit in memory."""

    def __init__(
        self, model: ModelMetadata, tested: list[int], design: Design, scratch_file: Path
    ) -> None:
        """`tested` are the classes to keep."""
        self._model, self._tested, self._design = model, tested, design
        self._samples = len(design.conditions)
        self._writer = RunWriter(scratch_file)
        self._references: dict[str, int] = {}
        kinds = {"status": "u1", "estimate": "<f4", "estimate_se": "<f4"}
        values = [(name, kind, (len(tested),)) for name, kind in kinds.items()]
        self._dtype = np.dtype([("key", "<u8"), ("sample", "<u4"), ("reads", "<u4"), *values])

    def read(self, paths: Sequence[Path], name: str) -> None:
        """Takes in one summary for each sample. `name` is its column of references or families."""
        for sample, path in enumerate(paths):
            for batch, statuses in judged_batches(path, self._model, (name, "position", "strand")):
                named = batch.rename_columns({name: "reference"})
                self._writer.append(self._rows_of(named, statuses, sample))

    @property
    def references(self) -> pa.Array:
        """Returns their names, and last an empty one for the sites that are not aligned."""
        return texts([*self._references, ""])

    def positions(self) -> Iterator[JoinedPositions]:
        return map(self._by_sample, filter(len, self._writer.sorted_blocks()))

    def thinned(self, most_values: int) -> list[Replicates]:
        """Returns evenly spaced replicated positions, which hold at most so many estimates."""
        most = max(most_values // (self._samples * len(self._tested)), 1)
        kept, step, seen = np.zeros(0, self._dtype), 1, 0
        for rows in filter(len, self._writer.sorted_blocks()):
            by_class = self._by_sample(rows).by_class
            is_replicated = np.any([each.is_replicated for each in by_class], axis=0)
            ordinals = seen + np.cumsum(is_replicated) - 1
            is_kept = is_replicated & (ordinals % step == 0)
            kept = np.concatenate([kept, rows[is_kept[_numbered(rows["key"])]]])
            seen += int(is_replicated.sum())
            while seen > most * step:
                kept, step = kept[_numbered(kept["key"]) % 2 == 0], 2 * step
        return self._by_sample(kept).by_class

    def _rows_of(self, batch: pa.Table, statuses: Array, sample: int) -> Array:
        width = len(self._model.classes)
        places = batch.take(np.arange(0, len(batch), width))
        coded = places["reference"].combine_chunks().dictionary_encode()
        known, names = self._references, coded.dictionary.to_pylist()
        codes = [known.setdefault(name, len(known)) if name else -1 for name in names]
        rows = np.empty(len(places), self._dtype)
        rows["key"] = position_keys(
            np.array(codes, np.int64)[coded.indices.to_numpy()],
            places["position"].fill_null(0).to_numpy(),
            pc.equal(places["strand"].fill_null(""), "-").to_numpy(),
        )
        rows["sample"], rows["status"] = sample, statuses.reshape(-1, width)[:, self._tested]
        # A restricted model may have an estimate where no read is called as its outer class.
        rows["reads"] = places["coverage"].to_numpy().clip(1)
        for name in ("estimate", "estimate_se"):
            values = batch[name].to_numpy().reshape(-1, width)[:, self._tested]
            rows[name] = np.where(rows["status"] == OK, values, 0)
        return rows

    def _by_sample(self, rows: Array) -> JoinedPositions:
        numbers = _numbered(rows["key"])
        keys = np.zeros(numbers.max(initial=-1) + 1, np.uint64)
        keys[numbers] = rows["key"]

        def as_grid(values: Array, elsewhere: float = 0.0) -> Array:
            cells = np.full((len(keys), self._samples), elsewhere)
            cells[numbers, rows["sample"]] = values
            return cells

        reads = as_grid(rows["reads"])
        statuses = [as_grid(status, UNCOVERED) for status in rows["status"].T]
        columns = zip(rows["estimate"].T, rows["estimate_se"].T, statuses, strict=True)
        by_class = [
            Replicates(as_grid(shares), as_grid(errors), reads * (status == OK), self._design)
            for shares, errors, status in columns
        ]
        return JoinedPositions(keys, statuses, by_class)


def _numbered(keys: Array) -> Array:
    """Numbers the distinct values of sorted keys from 0."""
    return np.cumsum(np.diff(keys, prepend=keys[:1]) != 0)


def write_differences(study: Study, outs: Sequence[Path], scratch: Path) -> list[PairCounts]:
    """Writes the same table to each of `outs`."""
    with summary_files(*outs) as to_files:

        def append(columns: Columns) -> None:
            to_files(as_families(columns) if study.place == FAMILY else columns)

        no_rows = np.zeros(0, _result_dtype(1))
        first = study.models[0], study.contrasts[0]
        append(_columns(no_rows, no_rows["p_value"], *first, "", texts([""])))
        return [
            _write_contrast(append, study, model, contrast, scratch / "tests")
            for model in study.models
            for contrast in study.contrasts
        ]


def _write_contrast(
    append: Append, study: Study, model: ModelMetadata, contrast: Contrast, scratch_file: Path
) -> PairCounts:
    references, crossing = _test(study, model, contrast, scratch_file)
    counts, tested, differing = np.zeros(len(STATUSES), np.int64), 0, 0
    dtype = _result_dtype(len(_tested_classes(model)))
    for rows, adjusted in with_q_values(scratch_file, dtype):
        append(_columns(rows, adjusted, model, contrast, crossing, references))
        statuses = np.broadcast_to(rows["status"], (len(rows), len(model.classes)))
        counts += np.bincount(statuses.ravel(), minlength=len(STATUSES))
        tested += int((statuses == OK).any(axis=1).sum())
        differing += int((adjusted < FALSE_DISCOVERY_RATE).any(axis=1).sum())
    return PairCounts(
        model=model.name,
        rows=by_status(counts),
        baseline=contrast.sides[0],
        condition=contrast.sides[1],
        tested=tested,
        differing=differing,
        max_q=FALSE_DISCOVERY_RATE,
    )


def _taking_part(study: Study, contrast: Contrast) -> tuple[list[CalledSample], Design]:
    """Returns the samples of the contrast's own conditions, and others only if it needs them.

    Another condition's replicates may well differ less than these, but it can join their batches.
    """
    own = [sample for sample in study.samples if sample.condition in contrast.conditions]
    compared = [sample for sample in study.samples if sample.condition]
    for samples in own, compared:
        design = _design(samples, contrast)
        if design.is_replicated(np.ones((1, len(samples)), bool))[0]:
            return samples, design
    return own, _design(own, contrast)


def _design(samples: Sequence[CalledSample], contrast: Contrast) -> Design:
    conditions = list(dict.fromkeys([*contrast.conditions, *(s.condition for s in samples)]))
    batches, numbers = np.unique([sample.batch for sample in samples], return_inverse=True)
    linked = linked_conditions((sample.condition, sample.batch) for sample in samples)
    in_batch = {sample.batch: linked[sample.condition] for sample in samples}
    return Design(
        np.array([conditions.index(sample.condition) for sample in samples]),
        numbers,
        np.pad(contrast.signs, (0, len(conditions) - len(contrast.signs))),
        np.array([[name in in_batch[batch] for batch in batches] for name in conditions]),
    )


def _test(
    study: Study, model: ModelMetadata, contrast: Contrast, out: Path
) -> tuple[pa.Array, str]:
    """Writes rows of `_result_dtype` to a file.

    Returns the references' names, and any note on calls across chemistries.
    """
    samples, design = _taking_part(study, contrast)
    paths = [sample.summaries[model.name] for sample in samples]
    joined = JoinedSummaries(model, _tested_classes(model), design, out.with_name("summaries"))
    joined.read(paths, study.place[0])
    spreads = [Spread.fit(replicates) for replicates in joined.thinned(MOST_FITTED)]
    with out.open("wb") as file:
        for positions in joined.positions():
            rows = _rows(positions, spreads, model)
            if takes_background(model) and not _are_corrected_alike(samples):
                rows["status"] = rows["status"].clip(max=STATUSES.index("other_background"))
                for name in FIGURES:
                    rows[name] = np.nan
            file.write(rows.view(np.uint8).data)
    return joined.references, crossing_note(paths)


def _are_corrected_alike(samples: Sequence[CalledSample]) -> bool:
    """Tells whether backgrounds' errors cancel within each batch, or differ in every sample."""
    backgrounds = {sample.background for sample in samples}
    if "" in backgrounds:
        return len(backgrounds) == 1
    by_batch = {(sample.batch, sample.background) for sample in samples}
    return len(by_batch) == len(dict(by_batch)) or len(backgrounds) == len(samples)


def _tested_classes(model: ModelMetadata) -> list[int]:
    return [0] if len(model.classes) == 2 else list(range(len(model.classes)))


def _result_dtype(classes: int) -> np.dtype[np.void]:
    """Returns the row type of a position that all the contrast's conditions cover."""
    kinds = {"status": "u1", "replicates": "(2,)<i4"} | dict.fromkeys(FIGURES, "<f8")
    return np.dtype([("key", "<u8"), *((name, kind, (classes,)) for name, kind in kinds.items())])


def _rows(joined: JoinedPositions, spreads: list[Spread], model: ModelMetadata) -> Array:
    rates, design = model.error_rates, joined.by_class[0].design
    own = int(np.count_nonzero(design.signs))
    rows = np.empty(len(joined.keys), _result_dtype(len(spreads)))
    scale_errors = rates.scale_errors() if rates else np.zeros(len(spreads))
    effects = list(map(effect_of, joined.by_class, spreads, scale_errors))
    yields = np.array(rates.yields if rates else ())
    rows["key"] = joined.keys
    rows["low"], rows["high"] = with_losses(effects, design.signs, yields)
    for at, (given, effect) in enumerate(zip(joined.by_class, effects, strict=True)):
        replicates = design.by_condition(given.reads > 0)[:, :own]
        rows["replicates"][:, at] = replicates.reshape(-1, 2, own // 2).min(axis=2)
        means = np.where(replicates.min(axis=1) > 0, effect.means.T[:own], np.nan)
        sides = means[1::2] - means[::2] if design.is_interaction else means
        rows["baseline"][:, at], rows["condition"][:, at] = sides
        rows["difference"][:, at], rows["p_value"][:, at] = effect.difference, effect.p_value
        rows["status"][:, at] = _status(joined.statuses[at], given, own)
    return rows[rows["status"][:, 0] != UNCOVERED]


def _status(by_sample: Array, given: Replicates, conditions: int) -> Array:
    """Returns each position's status. A condition with no estimate gives its samples' reason."""
    each = [by_sample[:, given.design.conditions == at] for at in range(conditions)]
    reasons = np.array([np.where((own == OK).any(axis=1), OK, own.min(axis=1)) for own in each])
    tested = np.where(given.is_replicated, OK, STATUSES.index("unreplicated"))
    return np.where(
        reasons.max(axis=0) == UNCOVERED, UNCOVERED, np.minimum(reasons.min(axis=0), tested)
    )


def _columns(
    rows: Array,
    adjusted: Array,
    model: ModelMetadata,
    contrast: Contrast,
    crossing: str,
    references: pa.Array,
) -> Columns:
    at, classes = np.indices((len(rows), len(model.classes))).reshape(2, -1)
    baseline, condition, difference, low, high = (rows[name] for name in FIGURES[:-1])
    if difference.shape[1] == 1:
        # The second of two classes has what the first leaves.
        whole = 0 if contrast.is_interaction else 1
        baseline, condition = np.c_[baseline, whole - baseline], np.c_[condition, whole - condition]
        difference, low, high = np.c_[difference, -difference], np.c_[low, -high], np.c_[high, -low]

    def share(values: Array) -> pa.Array:
        most = len(contrast.conditions) // 2
        # Adding 0 turns -0 into 0.
        return finite_numbers(values.clip(-most, most).round(DECIMALS) + 0)

    def by_row(values: Array) -> Array:
        return np.broadcast_to(values, difference.shape).ravel()

    return {
        "comparison": repeated_text(model.name, len(at)),
        **place_columns(rows["key"][at], references),
        "class": coded_text(classes, model.classes),
        "baseline": repeated_text(contrast.sides[0], len(at)),
        "condition": repeated_text(contrast.sides[1], len(at)),
        "status": coded_text(by_row(rows["status"]), STATUSES),
        "difference": share(difference),
        "difference_low": share(low),
        "difference_high": share(high),
        "p_value": finite_numbers(by_row(significant_digits(rows["p_value"]))),
        "q_value": finite_numbers(by_row(significant_digits(adjusted))),
        "baseline_estimate": share(baseline),
        "condition_estimate": share(condition),
        "baseline_replicates": numbers(by_row(rows["replicates"][..., 0]).astype(np.int64)),
        "condition_replicates": numbers(by_row(rows["replicates"][..., 1]).astype(np.int64)),
        CROSSING: repeated_text(crossing, len(at)),
        "contrast": repeated_text(contrast.name, len(at)),
    }
