"""Counts the calls on labelled samples' new reads, and draws a bounded sample of them to score."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lamprey.common.arrays import Array, scramble
from lamprey.common.columns import coded_text, numbers, repeated_text
from lamprey.common.extension import native
from lamprey.corpus.comparison import ClassedRows
from lamprey.corpus.table import ChunkTable
from lamprey.evaluate.validation import ContextCalls, SampleResult
from lamprey.model.metadata import ModelMetadata
from lamprey.model.runtime import NO_CALL, calls
from lamprey.model.trained_on import SeenReads, TrainingReads
from lamprey.predict.calls import (
    BASELINE_READS,
    CONTEXT,
    CONTEXTS,
    UNFAMILIAR,
    ModelCard,
    SampleCalls,
    has_surroundings,
)
from lamprey.reads.preparation import ReadLabels
from lamprey.samples.sheet import Sample
from lamprey.settings.classes import class_by_label

# Of all classes together. At this size an AUROC's standard error is about 0.001.
MOST_SCORED_CHUNKS = 400_000
THINNING_SEED = 17
KEPT_FIELDS = ("key", "parent_key", "probabilities", "reference", "position", "reverse")


@dataclass(frozen=True, eq=False)
class LabelledCalls:
    sample: Sample
    labels: ReadLabels
    calls: SampleCalls
    # The validated model's place among those that called.
    number: int

    @property
    def card(self) -> ModelCard:
        return self.calls.first.models[self.number]

    def labelled_sites(self) -> Iterator[tuple[str, Array]]:
        """Yields a label and some of its sites, a block at a time. A record is in one block."""
        for sites in self.calls.sites(self.number):
            if not self.labels.is_by_read:
                yield self.sample.label, sites
                continue
            keys = native.read_keys(sites["name"].astype(str).tolist())
            codes = self.labels.codes(keys, sites["parent_key"])
            yield from ((name, sites[codes == at]) for at, name in enumerate(self.labels.names))


def holds_any(samples: Sequence[LabelledCalls], record: SeenReads) -> bool:
    return any(
        record.holds(sites["parent_key"]).any()
        for sample in samples
        for _, sites in sample.labelled_sites()
    )


@dataclass(frozen=True, eq=False)
class Collector:
    metadata: ModelMetadata
    thresholds: tuple[float, ...]
    training: TrainingReads

    def count(self, labelled: LabelledCalls) -> list[SampleResult]:
        """Returns a result for each of the sample's labels that the model knows."""
        names, classes = self.metadata.classes, class_by_label(self.metadata.labels)
        counts = {label: Counter[str]() for label in labelled.labels.names if label in classes}
        called = {label: np.zeros(len(names) + 1, np.int64) for label in counts}
        # By 5-mer: the calls, and the false ones.
        in_context = {label: np.zeros((2, len(CONTEXTS)), np.int64) for label in counts}
        for label, sites in self._known_sites(labelled):
            new = sites[self.training.is_surely_new(sites["parent_key"])]
            trained_on = sites["key"][self.training.is_recorded(sites["parent_key"])]
            counts[label].update(
                reads=len(np.unique(new["key"])),
                trained_on=len(np.unique(trained_on)),
                unfamiliar=int(np.count_nonzero(new[UNFAMILIAR])) if self.metadata.familiar else 0,
            )
            # The no-calls, which are -1, come last.
            np.add.at(called[label], found := calls(new["probabilities"], self.thresholds), 1)
            if has_surroundings(new.dtype):
                is_called, is_false = found != NO_CALL, found != names.index(classes[label])
                np.add.at(in_context[label][0], new[CONTEXT][is_called], 1)
                np.add.at(in_context[label][1], new[CONTEXT][is_called & is_false], 1)
        return [
            SampleResult(
                sample=labelled.sample.name,
                label=label,
                true_class=classes[label],
                reads=counted["reads"],
                chunks=called[label].sum(),
                trained_on=counted["trained_on"],
                calls=dict(zip(names, called[label].tolist(), strict=False)),
                no_calls=called[label][-1],
                unfamiliar=counted["unfamiliar"] if self.metadata.familiar else None,
                by_context=_by_context(*in_context[label]),
                is_pure=labelled.sample.purity in (None, 1),
            )
            for label, counted in counts.items()
        ]

    def gather(
        self, samples: Sequence[LabelledCalls], chunks_by_class: Mapping[str, int]
    ) -> tuple[ClassedRows, Array]:
        """Returns the rows to score, and their probabilities of all the model's classes.

        A class with too many chunks is thinned by read, alike in each of its samples.
        """
        quota, classes = MOST_SCORED_CHUNKS / len(chunks_by_class), self.metadata.labels
        places = {name: place for place, name in enumerate(chunks_by_class)}
        class_of, tables, targets, probabilities = class_by_label(classes), [], [], []
        for sample in samples:
            by_label: dict[str, list[Array]] = {}
            for label, sites in self._known_sites(sample):
                if len(new := sites[self.training.is_surely_new(sites["parent_key"])]):
                    share = quota / chunks_by_class[class_of[label]]
                    by_label.setdefault(label, []).append(_thinned(new, share))
            for label in sorted(by_label):
                # In the BAM's order, so that no score depends on shards or threads.
                sites = np.concatenate(by_label[label])
                sites = sites[np.lexsort((sites["position"], sites["key"]))]
                tables.append(_table(sample, label, sites))
                targets.append(np.full(len(sites), places[class_of[label]], np.int16))
                probabilities.append(sites["probabilities"])
        rows = ClassedRows(
            ChunkTable(pa.concat_tables(tables)),
            {name: classes[name] for name in chunks_by_class},
            np.concatenate(targets),
            is_on_reference=self.metadata.spec.anchor == "reference",
        )
        return rows, np.concatenate(probabilities)

    def _known_sites(self, sample: LabelledCalls) -> Iterator[tuple[str, Array]]:
        """Yields the sites of known labels, less those of tRNAs without a baseline."""
        known = class_by_label(self.metadata.labels)
        for label, sites in sample.labelled_sites():
            if label in known:
                yield label, sites[sites[BASELINE_READS] > 0] if self.metadata.baseline else sites


def _by_context(calls: Array, false_calls: Array) -> list[ContextCalls]:
    found = [
        ContextCalls(context=CONTEXTS[at], calls=calls[at], false_calls=false_calls[at])
        for at in np.flatnonzero(calls)
    ]
    return sorted(found, key=lambda each: -each.least_false_share)


def _thinned(sites: Array, share: float) -> Array:
    """Keeps about this share of the reads, and only the fields that scoring needs."""
    is_kept = scramble(sites["parent_key"], THINNING_SEED) / 2.0**64 <= share
    packed = np.dtype([(name, sites.dtype[name]) for name in KEPT_FIELDS])
    return sites[is_kept][list(KEPT_FIELDS)].astype(packed)


def _table(labelled: LabelledCalls, label: str, sites: Array) -> pa.Table:
    """Returns the sites as rows of a corpus's table."""
    references = [*labelled.calls.first.references, ""]
    columns = {
        "sample": repeated_text(labelled.sample.name, len(sites)),
        "label": repeated_text(label, len(sites)),
        "run": repeated_text(labelled.sample.run, len(sites)),
        "parent_key": numbers(sites["parent_key"]),
        "reference": coded_text(sites["reference"] % len(references), references),
        "position": numbers(sites["position"].astype(np.int64)),
        "strand": coded_text(sites["reverse"], ["+", "-"]),
    }
    return pa.table(columns)
