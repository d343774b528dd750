"""Tables that give each read a label, or its sites."""

from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.tables import Row, read_table


def read_labels(path: Path) -> dict[str, str]:
    """Reads with an empty label are left out."""
    labels: dict[str, str] = {}
    for row in read_table(path, "read_id", "label"):
        if row["label"] and labels.setdefault(_name(row), row["label"]) != row["label"]:
            raise row.error(f"read {row['read_id']} has two labels; keep one")
    if not labels:
        raise LampreyError(f"{path}: it labels no read; fill in its label column")
    return labels


def read_anchors(path: Path) -> tuple[list[str], list[int]]:
    names, positions = [], []
    for row in read_table(path, "read_id", "position"):
        names.append(row["read_id"])
        positions.append(row.integer("position"))
        if not 0 <= positions[-1] < 2**32:
            raise row.error(f"position {positions[-1]} is out of range; positions count from 0")
    return names, positions


def _name(row: Row) -> str:
    """A UUID means the same in either case."""
    name = row["read_id"]
    return name.lower() if len(name) == 36 and name.count("-") == 4 else name
