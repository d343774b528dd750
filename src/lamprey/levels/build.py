"""The `levels` stage: one table and its centre for a whole run."""

from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from lamprey.common.progress import warn
from lamprey.errors import LampreyError
from lamprey.levels.learn import learn_table
from lamprey.levels.pool import Motifs, is_usable
from lamprey.reads.extraction import ReadTrace
from lamprey.reads.level_tables import SettledLevels, load_table
from lamprey.reads.pairing import Profiles

MIN_BASES = 200


def settle(traces: Sequence[ReadTrace], motifs: Motifs, published: Path | None) -> SettledLevels:
    """Learns a level table, or imports one and says how it compares with a learned one."""
    traces = [trace for trace in traces if is_usable(trace)]
    profiles = Profiles.of([(trace.bases, trace.levels) for trace in traces])
    if len(profiles) < MIN_BASES:
        raise LampreyError(f"only {len(profiles)} bases to fit levels on; set levels to none")
    imported = load_table(published) if published else None
    warn(profiles.judge(imported, published or "the samples", is_published=True))
    # On more threads the sums would round differently, and the table with them.
    with threadpool_limits(1):
        learned = learn_table(traces, motifs)
    _, learned_fit = profiles.table_fit(learned)
    if not (imported and published):
        origin = f"learned from {len(profiles):,} bases"
        return SettledLevels(origin=origin, fit=learned_fit, table=learned)
    centre, fit = profiles.table_fit(imported)
    table = imported.model_copy(update={"centre": centre})
    return SettledLevels(origin=published.name, fit=fit, table=table, learned_fit=learned_fit)
