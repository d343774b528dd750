"""The `levels` stage: one table and its centre for a whole run."""

from collections.abc import Sequence
from pathlib import Path

from lamprey.arrays import Array
from lamprey.errors import LampreyError
from lamprey.progress import warn
from lamprey.reads.extraction import Extraction
from lamprey.reads.files import OpenReads
from lamprey.reads.learn_levels import learn_table
from lamprey.reads.level_tables import SettledLevels, load_table
from lamprey.reads.pairing import Profiles
from lamprey.reads.request import Recipe, Request, Scope
from lamprey.settings.chunks import Anchoring, ChunkSettings

BASES_PER_LABEL = 500_000
READS_PER_SAMPLE = 5_000
MIN_BASES = 200

Profile = tuple[Array, Array]


def sample_profiles(reads: OpenReads, anchoring: Anchoring, scope: Scope) -> list[Profile]:
    """The first reads in POD5 order, which unlike a sorted BAM's is blind to the reference."""
    molecule = reads.chemistry(anchoring.molecule).molecule
    recipe = Recipe(ChunkSettings(anchor=anchoring.anchor).resolve(molecule, None), sites=None)
    sampled = scope.sampled(READS_PER_SAMPLE, BASES_PER_LABEL)
    extraction = Extraction(Request(reads, [recipe], sampled))
    profiles = extraction.profiles()
    if not profiles:
        extraction.fates()[0].judge(reads.files.bam[0], "any base", 1.0)
    return profiles


def settle(by_label: Sequence[Sequence[list[Profile]]], published: Path | None) -> SettledLevels:
    """`by_label` holds each label's samples, and each sample's reads."""
    pools = [_interleave(samples) for samples in by_label]
    share = min(BASES_PER_LABEL, *(sum(len(bases) for bases, _ in pool) for pool in pools))
    profiles = Profiles.of([read for pool in pools for read in _first_bases(pool, share)])
    if len(profiles) < MIN_BASES:
        raise LampreyError(f"only {len(profiles)} bases to fit levels on; set levels to none")
    table = load_table(published) if published else None
    warn(profiles.judge(table, published or "the samples", is_published=True))
    table = table or learn_table(profiles)
    centre, fit = profiles.table_fit(table)
    origin = published.name if published else f"learned from {len(profiles):,} bases"
    return SettledLevels(origin=origin, fit=fit, table=table.model_copy(update={"centre": centre}))


def _interleave(samples: Sequence[list[Profile]]) -> list[Profile]:
    longest = max(map(len, samples))
    return [reads[turn] for turn in range(longest) for reads in samples if turn < len(reads)]


def _first_bases(reads: list[Profile], count: int) -> list[Profile]:
    taken = []
    for bases, levels in reads:
        if count > 0:
            taken.append((bases[:count], levels[:count]))
        count -= len(bases)
    return taken
