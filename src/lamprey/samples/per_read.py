"""Tables that give each read a label, a barcode, or its sites."""

import sys
from pathlib import Path

from lamprey.common.tables import Row, read_table
from lamprey.errors import LampreyError
from lamprey.samples.names import label_of, require_one_spelling
from lamprey.settings.classes import require_few_labels

# As in WarpDemuX's tables, and in MinKNOW's and Dorado's summaries.
BARCODE_COLUMNS = ("barcode", "predicted_barcode", "barcode_arrangement")
NO_BARCODE = ("unclassified", "-")


def read_labels(path: Path | None) -> dict[str, str]:
    """Returns each read's label by its id. Reads with an empty label are left out."""
    if path is None:
        return {}
    labels: dict[str, str] = {}
    for row in read_table(path, "read_id", "label"):
        # Millions of reads have a few labels, so each label is stored once.
        label = sys.intern(label_of(row))
        if label and labels.setdefault(_read_id(row), label) != label:
            raise row.error(f"read {row['read_id']} has two labels; keep one")
    if not labels:
        raise LampreyError(f"{path}: it labels no read; fill in its label column")
    distinct = dict.fromkeys(labels.values())
    require_few_labels(distinct, path)
    require_one_spelling(distinct, path)
    return labels


def read_barcodes(path: Path) -> list[tuple[dict[str, str], list[str]]]:
    """Returns each barcode, as its name and alias, with its read ids. `path` may be a folder."""
    barcodes: dict[str, tuple[str, str]] = {}
    reads: dict[tuple[str, str], list[str]] = {}
    for table in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        for row in read_table(table, "read_id", BARCODE_COLUMNS):
            name, alias = ("" if row[c] in NO_BARCODE else row[c] for c in ("barcode", "alias"))
            if not (name + alias).isprintable():
                raise row.error(f"{name or alias!r} holds an invisible character; type it again")
            if name or alias:
                barcode, read = (sys.intern(name), sys.intern(alias)), _read_id(row)
                if barcodes.setdefault(read, barcode) != barcode:
                    raise row.error(f"read {row['read_id']} has two barcodes; keep one")
                reads.setdefault(barcode, []).append(read)
    if not reads:
        raise LampreyError(
            f"{path}: it gives no read a barcode, or calls all unclassified; check that it is the "
            "right file"
        )
    return [({"name": name, "alias": alias}, ids) for (name, alias), ids in reads.items()]


def read_anchors(path: Path) -> tuple[list[str], list[int]]:
    names, positions = [], []
    for row in read_table(path, "read_id", "position"):
        names.append(_read_id(row))
        positions.append(row.integer("position"))
        if not 0 <= positions[-1] < 2**32:
            raise row.error(f"position {positions[-1]} is out of range; positions count from 0")
    if not names:
        raise LampreyError(f"{path}: it lists no site; add a line for each under the header")
    return names, positions


def _read_id(row: Row) -> str:
    """Returns a row's read id. A UUID means the same in either case, so it is made lower case."""
    name = row["read_id"]
    if not (name and name.isascii() and name.isprintable()):
        raise row.error(f"{name!r} is no read id; write it as it stands in the BAM")
    return name.lower() if len(name) == 36 and name.count("-") == 4 else name
