"""Finds the warnings in the jobs' logs, so that the report shows those that no stage stores."""

from collections.abc import Iterator
from pathlib import Path

from lamprey.pipeline.names import name_of

PREFIX = "warning: "


def logged_warnings(logs: Path) -> Iterator[tuple[str, str]]:
    """Yields each warning with its job, such as `train all cnn`."""
    for path in sorted(logs.rglob("*.log")):
        job = " ".join(map(name_of, path.relative_to(logs).with_suffix("").parts))
        with path.open(encoding="utf-8", errors="replace") as lines:
            warnings = (line.removeprefix(PREFIX) for line in lines if line.startswith(PREFIX))
            yield from ((job, " ".join(text.split())) for text in warnings)
