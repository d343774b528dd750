"""A sample's records beside their scored sites, for outputs that need more than the calls hold."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pysam

from lamprey.common.arrays import Array
from lamprey.corpus.columns import texts
from lamprey.corpus.table_files import Columns
from lamprey.errors import LampreyError
from lamprey.predict.runs import END

Record = pysam.AlignedSegment


class RecordCursor:
    """Goes once through the records, by the keys that their sites have."""

    def __init__(self, bam: pysam.AlignmentFile) -> None:
        self._records, self._next_key = bam.fetch(until_eof=True), 0

    def before(self, end: int) -> Iterator[tuple[int, Record]]:
        """Yields the keys and records from where the last call stopped."""
        for record in islice(self._records, None if end == END else end - self._next_key):
            self._next_key += 1
            yield self._next_key - 1, record


@contextmanager
def open_records(path: Path) -> Iterator[RecordCursor]:
    with pysam.AlignmentFile(str(path.absolute()), check_sq=False) as bam:
        yield RecordCursor(bam)


def require_record_of(name: bytes, record: Record | None) -> Record:
    if record is None or record.query_name != name.decode():
        raise LampreyError(
            f"the read {name.decode()} is not where it was called; give --bam the whole sample's "
            "files, unchanged and in the same order, and not one shard"
        )
    return record


def tag_texts(record: Record, tags: Sequence[str]) -> list[str]:
    """Returns each tag's value as SAM shows it, or an empty text where the record lacks it."""
    return [_text(record.get_tag(tag)) if record.has_tag(tag) else "" for tag in tags]


def _text(value: object) -> str:
    if isinstance(value, array):
        return ",".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def text_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> Columns:
    return {name: texts([row[at] for row in rows]) for at, name in enumerate(names)}


class TagCopier:
    """Gives the values of some tags for each scored site."""

    def __init__(self, cursor: RecordCursor, tags: Sequence[str]) -> None:
        self._cursor, self._tags = cursor, tags
        self._unseen = set(tags)

    def columns(self, end: int, sites_by_model: Sequence[Array]) -> list[Columns]:
        """Returns each model's further columns, given its sites on the records before `end`."""
        names = {
            key: name for sites in sites_by_model for key, name in sites[["key", "name"]].tolist()
        }
        values = {}
        for key, record in self._cursor.before(end):
            if key in names:
                values[key] = tag_texts(require_record_of(names.pop(key), record), self._tags)
                self._unseen = {tag for tag in self._unseen if not record.has_tag(tag)}
        for name in names.values():
            require_record_of(name, None)
        return [
            text_columns(self._tags, [values[key] for key in sites["key"].tolist()])
            for sites in sites_by_model
        ]

    def warnings(self) -> list[str]:
        return [
            f"no scored read has the tag {tag}, so its column is empty; letter case matters"
            for tag in sorted(self._unseen)
        ]
