"""The typed file that gather hands to `lamprey sites`: one sample against its background."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lamprey.common.arrays import Array
from lamprey.common.columns import coded_text, numbers, to_numpy
from lamprey.errors import LampreyError
from lamprey.model.status import OK, STATUSES
from lamprey.predict.background.correction import CorrectedEstimator
from lamprey.predict.calls import OFFSETS
from lamprey.predict.fractions.estimators import FractionEstimator
from lamprey.predict.fractions.summary import Positions
from lamprey.settings.document import Document

HEADER_KEY = b"lamprey"
# A row is of one position and class. `difference` is in the class's mean probability, and the two
# variances are the parts of its null variance that each sample adds.
COUNTS = ("key", "class", "reads", "background_reads")
FIGURES = ("estimate", "estimate_low", "estimate_high")
TEST = ("difference", "own_variance", "background_variance")
# The mean and SD of each base's level, in the sample and then in the background.
SIGNAL_SHAPE = (2, 2, len(OFFSETS))
SCHEMA = pa.schema(
    {
        "key": pa.uint64(),
        **dict.fromkeys(COUNTS[1:], pa.int64()),
        "status": pa.string(),
        **dict.fromkeys((*FIGURES, *TEST), pa.float64()),
        "signal": pa.list_(pa.float32(), int(np.prod(SIGNAL_SHAPE))),
    }
)


class EvidenceHeader(Document):
    FORMAT: ClassVar[str] = "lamprey evidence"

    model: str
    model_sha256: str
    classes: tuple[str, ...]
    references: tuple[str, ...]
    # Equal for samples that share their background, and empty without one.
    background: str


class EvidenceWriter(ExitStack):
    """Writes one model's file. It has no rows if no background has corrected the model."""

    def __init__(self, path: Path, estimator: FractionEstimator, references: pa.Array) -> None:
        super().__init__()
        self._estimator = estimator if isinstance(estimator, CorrectedEstimator) else None
        model, table = estimator.model, self._estimator and self._estimator.comparison.background
        header = EvidenceHeader(
            model=model.name,
            model_sha256=model.sha256,
            classes=model.classes,
            references=references.to_pylist()[:-1],
            background=hashlib.sha256(table.reads.data).hexdigest() if table else "",
        )
        schema = SCHEMA.with_metadata({HEADER_KEY: header.to_json()})
        file = self.enter_context(path.open("wb"))
        self._writer = self.enter_context(pq.ParquetWriter(file, schema))

    def add(self, positions: Positions) -> None:
        if not (estimator := self._estimator):
            return
        positions, classes = positions[positions.is_aligned], estimator.classes
        is_compared, pairs = estimator.comparison.at(positions.keys)
        found = estimator.estimates(positions.sums, positions.new_reads)
        assert found
        shape, status = (len(is_compared), len(classes)), positions.status.copy()
        status[~is_compared & (status == OK)] = STATUSES.index("no_background")
        test = np.zeros((len(TEST), *shape))
        signal = np.zeros((shape[0], *SIGNAL_SHAPE), np.float32)
        test[:, is_compared] = pairs.difference(), *estimator.comparison.variances(pairs)
        levels = np.stack([pairs.own["signal"][:, :, 0], pairs.background["signal"][:, :, 0]], 1)
        signal[is_compared] = np.stack([levels[:, :, 0], np.sqrt(levels[:, :, 1])], axis=2)
        # Only a position that has risen can be drawn, and zeros take no space.
        signal[(test[0] <= np.sqrt(test[1] + test[2])).all(axis=1)] = 0
        background_reads = np.zeros(shape[0], np.int64)
        background_reads[is_compared] = pairs.background_reads
        rows, of_class = np.indices(shape).reshape(2, -1)
        counts = positions.keys[rows], np.array(classes)[of_class], positions.new_reads[rows]
        figures = (values[:, classes] for values in (found.share, found.low, found.high))
        columns = [
            *map(numbers, (*counts, background_reads[rows])),
            coded_text(status[rows], STATUSES).dictionary_decode(),
            *(numbers(values.ravel()) for values in (*figures, *test)),
            pa.FixedSizeListArray.from_arrays(numbers(signal[rows].ravel()), type=SCHEMA[-1].type),
        ]
        self._writer.write_table(pa.table(columns, schema=SCHEMA))


def read_header(path: Path) -> EvidenceHeader:
    try:
        text = (pq.read_schema(path.absolute()).metadata or {}).get(HEADER_KEY, b"")
    except pa.ArrowException:
        text = b""
    return EvidenceHeader.from_json(text, path)


def read_evidence(path: Path) -> dict[str, Array]:
    """Returns every column but the signal. A status is its place in `STATUSES`."""
    with pq.ParquetFile(path.absolute()) as file:
        status = pc.index_in(file.read(["status"])["status"], pa.array(STATUSES))
        if status.null_count:
            raise LampreyError(f"{path}: it has a status that is not known; upgrade lamprey")
        columns = {name: to_numpy(file.read([name])[name]) for name in (*COUNTS, *FIGURES, *TEST)}
    return columns | {"status": to_numpy(status)}


def read_signals(path: Path, rows: Array) -> Iterator[tuple[int, Array]]:
    """Yields each of these rows' number and signal, in the file's order."""
    start = 0
    for batch in pq.ParquetFile(path.absolute()).iter_batches(columns=["signal"]):
        signals = to_numpy(batch["signal"].flatten()).reshape(-1, *SIGNAL_SHAPE)
        for row in np.sort(rows[(rows >= start) & (rows < start + len(batch))]):
            yield int(row), signals[row - start]
        start += len(batch)
