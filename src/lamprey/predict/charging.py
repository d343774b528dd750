"""The table that aa-tRNA-seq-pipeline reads: a row for each read that reached the junction."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from lamprey.common.arrays import Array
from lamprey.corpus.columns import texts
from lamprey.corpus.table_files import Append
from lamprey.model.charging import charged_probabilities, cl_values
from lamprey.predict.calls import Block, SampleCalls, read_fates_file
from lamprey.predict.records import (
    Record,
    RecordCursor,
    require_record_of,
    tag_texts,
    text_columns,
)
from lamprey.predict.runs import END

COLUMNS = ("read_id", "reference", "p_charged", "cl", "reason")
BELOW_THRESHOLD, NO_SITE, REPEATED = "below_threshold", "no_site", "repeated"
# These fates are plain from a record and its sites, so they need not be held in memory.
EVIDENT_FATES = {"extracted", "secondary", "supplementary", "unmapped", NO_SITE}
ROWS_AT_ONCE = 10_000

# A read's name, and its cells after the reference.
Outcome = tuple[bytes, list[str]]


class ChargingTable:
    def __init__(
        self,
        append: Append,
        cursor: RecordCursor,
        sample: SampleCalls,
        tags: Sequence[str],
    ) -> None:
        """Takes the calls of the first model with an uncharged class, as the cl tag does."""
        cards = sample.first.models
        model = next(at for at, card in enumerate(cards) if card.tagging.uncharged_class)
        self._append, self._cursor, self._number, self._tags = append, cursor, model, tags
        self._model = sample.first.models[model]
        self._junctions = _junctions(sample, model)
        self._fates: dict[str, str] = {}
        # Whether each read with several primary records has had its first.
        self._is_met: dict[str, bool] = {}
        for name, fate in _listed_fates(sample, self._model.recipe):
            if fate == REPEATED:
                self._is_met[name] = False
            elif fate not in EVIDENT_FATES:
                self._fates[name] = fate
        self._write([])

    def add(self, end: int, blocks: Sequence[Block]) -> None:
        """Writes the rows of the records before `end`, given every model's sites on them."""
        rows = self._rows(end, self._outcomes(blocks[self._number]))
        while some := list(islice(rows, ROWS_AT_ONCE)):
            self._write(some)

    def _write(self, rows: Sequence[Sequence[str]]) -> None:
        columns = text_columns((*COLUMNS, *self._tags), rows)
        if note := self._model.across_chemistries:
            columns = {**columns, "across_chemistries": texts([note] * len(rows))}
        self._append(columns)

    def _outcomes(self, block: Block) -> dict[int, Outcome]:
        """Returns by key each record's last site, which is nearest its 3' end, as in the cl tag."""
        model, sites = self._model, block.sites
        charged = charged_probabilities(sites["probabilities"], model.classes, model.tagging)
        fields: tuple[Array, ...] = (sites["key"], sites["name"], charged, cl_values(charged))
        return {
            key: (name, [f"{p:.6f}", str(cl), ""] if call >= 0 else ["", "", BELOW_THRESHOLD])
            for key, name, p, cl, call in zip(
                *(field.tolist() for field in (*fields, block.calls)), strict=True
            )
        }

    def _rows(self, end: int, outcomes: dict[int, Outcome]) -> Iterator[list[str]]:
        for key, record in self._cursor.before(end):
            name, cells = record.query_name or "", None
            if outcome := outcomes.pop(key, None):
                require_record_of(outcome[0], record)
                cells = outcome[1]
            if record.is_secondary or record.is_supplementary or self._is_repeat(name):
                continue
            if cells := cells or self._no_call(name, record):
                yield [name, record.reference_name or "", *cells, *tag_texts(record, self._tags)]
        for unplaced, _ in outcomes.values():
            require_record_of(unplaced, None)

    def _is_repeat(self, name: str) -> bool:
        was_met = self._is_met.get(name, False)
        if name in self._is_met:
            self._is_met[name] = True
        return was_met

    def _no_call(self, name: str, record: Record) -> list[str] | None:
        """Returns an unscored read's cells, or None if it did not reach the junction.

        Where no read of its tRNA was scored, the junction's place is not known. The read is then
        listed unless it was searched for a site and had none.
        """
        if record.is_unmapped:
            return None
        fate, junction = self._fates.get(name, NO_SITE), self._junctions.get(record.reference_id)
        if junction is None:
            has_reached = fate != NO_SITE
        else:
            has_reached = record.reference_start <= junction < (record.reference_end or 0)
        return ["", "", fate] if has_reached else None


def _junctions(sample: SampleCalls, model: int) -> dict[int, int]:
    """Returns the last position that was scored on each reference."""
    last = np.full(len(sample.first.references) + 1, -1)
    for run in sample.runs(model):
        sites = run.take_before(END)
        np.maximum.at(last, sites["reference"], sites["position"])
    # The extra place took the sites that are not aligned.
    return {reference: at for reference, at in enumerate(last[:-1].tolist()) if at >= 0}


def _listed_fates(sample: SampleCalls, recipe: int) -> Iterator[list[str]]:
    for folder in sample.folders:
        with read_fates_file(folder, recipe).open(encoding="utf-8") as listing:
            yield from (line.rstrip("\n").split("\t") for line in islice(listing, 1, None))
