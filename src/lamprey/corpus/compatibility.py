"""Which corpora may be merged, and whether their classes lose reads evenly."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from lamprey.common.arrays import Array, scramble
from lamprey.common.messages import warn
from lamprey.corpus.fates import Fates, group_of
from lamprey.corpus.manifest import (
    Adapters,
    Ambiguities,
    Origin,
    PreparedSample,
    combine,
    find_mismatch,
)
from lamprey.corpus.store import TensorCorpus, describe_unmapped
from lamprey.corpus.table import ChunkTable
from lamprey.errors import LampreyError
from lamprey.settings.classes import Classes
from lamprey.settings.reads import OVERLAP_BASES, describe_motifs
from lamprey.stats.intervals import wilson_interval

# A chunk holds no base that is further from its site, at any usual window.
CHUNK_REACH = 100

# Beside the failures, the fates that a molecule's own class can bring about.
LOSSES = ("unmapped", "filtered", "no_site")
# At this ratio between two classes' yields, a true 50% shows as 54%.
LEAST_RATIO = 1.17


def require_compatible(first: TensorCorpus, other: TensorCorpus) -> None:
    if 0 < other.mapped_count < len(other):
        problem = describe_unmapped(other.mapped_count, len(other))
        raise LampreyError(f"{other}: {problem}, which is damage; prepare it again")
    if differences := _differences(first, other):
        remedy = "merge only samples of one chemistry that were prepared with the same settings"
        if first.manifest.motifs != other.manifest.motifs:
            remedy += "; with adapter_bases, give all of them the same reference FASTA"
        raise LampreyError(f"{first} and {other} differ in {'; '.join(differences)}; {remedy}")


def _differences(first: TensorCorpus, other: TensorCorpus) -> list[str]:
    if first.spec.cut_by != other.spec.cut_by:
        return [f"the tool that cut them ({first.spec.cut_by} and {other.spec.cut_by})"]
    ours, theirs = _traits(first), _traits(other)
    stated = [corpus.manifest.origin.chemistry for corpus in (first, other) if len(corpus)]
    mismatch = find_mismatch(filter(None, stated))
    differences = [f"chemistry ({mismatch[0]} and {mismatch[1]})"] if mismatch else []
    return (
        first.spec.differences(other.spec)
        + differences
        + [
            f"{trait} ({value} and {theirs[trait]})"
            for trait, value in ours.items()
            if value != theirs.get(trait, value)
        ]
    )


def _traits(corpus: TensorCorpus) -> dict[str, object]:
    """Returns what must agree besides the spec. An empty shard states no motif or maps."""
    manifest = corpus.manifest
    traits: dict[str, object] = {**manifest.leech_settings}
    if len(corpus):
        traits["motif and offset"] = describe_motifs(manifest.motifs) or "none"
        traits["base-to-signal maps"] = "mapped" if corpus.mapped_count else "unmapped"
    return traits


def joint_origin(origins: Sequence[Origin]) -> Origin:
    chemistries = [origin.chemistry for origin in origins if origin.chemistry]
    # Two may each agree with a third that states less.
    if mismatch := find_mismatch(chemistries):
        raise LampreyError(
            f"the inputs mix {mismatch[0]} and {mismatch[1]}; merge only samples of one chemistry"
        )
    listings = [origin.ambiguities for origin in origins]
    joined = {name: runs for listing in listings for name, runs in (listing or {}).items()}
    return Origin(
        chemistry=combine(chemistries),
        basecallers=tuple(sorted({name for origin in origins for name in origin.basecallers})),
        reference_from=tuple(
            sorted({kind for origin in origins for kind in origin.reference_from})
        ),
        ambiguities=None if None in listings else joined,
    )


def warn_of_origin(origin: Origin) -> None:
    if len(origin.basecallers) > 1:
        names = ", ".join(origin.basecallers)
        text = f"the samples have different basecallers ({names}); a model may learn that"
        warn("mixed_basecallers", text)
    if len(origin.reference_from) > 1 and origin.ambiguities != {}:
        text = "only some samples have a FASTA, and its Ns differ from MD tags; give all one"
        warn("mixed_references", text)


def has_site_near(table: ChunkTable, ambiguities: Ambiguities | None) -> bool:
    """Whether a chunk may hold one of the FASTA's Ns. Unlisted ones may lie anywhere."""
    if not ambiguities:
        return ambiguities is None
    (codes, names), positions = table.codes("reference"), table.numbers("position")
    for code, name in enumerate(names):
        if runs := ambiguities.get(name):
            (starts, ends), sites = np.array(runs).T, positions[codes == code].astype(np.int64)
            begun = starts.searchsorted(sites + CHUNK_REACH, "right")
            if (begun > ends.searchsorted(sites - CHUNK_REACH, "right")).any():
                return True
    return False


def join_shards(sources: Sequence[PreparedSample]) -> list[PreparedSample]:
    """Returns one entry for each sample, with the fates of all its shards."""
    joined = []
    for key in dict.fromkeys((source.sample, source.label) for source in sources):
        shards = [source for source in sources if (source.sample, source.label) == key]
        totals = dict(Fates.total(shards)) | {"adapters": _joined_adapters(shards)}
        joined.append(shards[0].model_copy(update=totals))
    return joined


def _joined_adapters(shards: Sequence[PreparedSample]) -> Adapters:
    """Joins the shards' adapters. From MD tags, a shard has N where none of its reads reaches."""
    seen: dict[str, list[str]] = {}
    for adapter, names in (item for shard in shards for item in shard.adapters.items()):
        for name in names:
            seen.setdefault(name, []).append(adapter)
    joined: Adapters = {}
    for name, adapters in sorted(seen.items()):
        # A longer one starts at a match in the tRNA's body, where no read reached the junction.
        shortest = [each for each in adapters if len(each) == min(map(len, adapters))]
        adapter = "".join(
            min(set(bases) - {"N"}, default="N") for bases in zip(*shortest, strict=True)
        )
        joined[adapter] = (*joined.get(adapter, ()), name)
    return joined


def uneven_yields(sources: Sequence[PreparedSample], classes: Classes) -> dict[str, float]:
    """Returns the share of its reads that each class keeps, if the shares differ beyond chance."""
    counts = {name: _kept_and_lost(sources, labels) for name, labels in classes.items()}
    names = [name for name, (kept, _) in counts.items() if kept]
    if len(names) < 2:
        return {}
    kept, lost = np.array([counts[name] for name in names]).T
    shares, (low, high) = kept / (kept + lost), wilson_interval(kept, kept + lost)
    return dict(zip(names, shares.tolist(), strict=True)) if low.max() > high.min() else {}


def loss_warnings(yields: Mapping[str, float]) -> list[str]:
    """Returns a warning if the `uneven_yields` differ enough to shift a fraction noticeably."""
    names = sorted(yields, key=yields.__getitem__)
    if not names or (most := yields[names[-1]]) < LEAST_RATIO * (least := yields[names[0]]):
        return []
    return [
        f"{least:.0%} of the reads of class {names[0]} reach the model, and {most:.0%} of those of "
        f"{names[-1]}; if the class itself causes that, an even mixture will show as "
        f"{least / (least + most):.0%} {names[0]}, so the intervals allow for it; compare the "
        "samples' fates"
    ]


def _kept_and_lost(sources: Sequence[PreparedSample], labels: Sequence[str]) -> tuple[int, int]:
    fates = [fate for source in sources if source.label in labels for fate in source.fates.items()]
    kept = sum(count for name, count in fates if name == "extracted")
    return kept, sum(n for name, n in fates if name in LOSSES or group_of(name) == "failure")


class SitePlaces:
    """The distinct positions of a table's chunks, each with its reference and strand."""

    def __init__(self, table: ChunkTable) -> None:
        self._keys = np.unique(_place_keys(table))

    def are_near(self, table: ChunkTable, bases: int) -> Array:
        """Marks the rows that are at most this many bases from a site, on the same strand."""
        keys, reach = _place_keys(table), np.uint64(bases)
        first = self._keys.searchsorted(keys - reach)
        return self._keys.searchsorted(keys + reach, "right") > first


def require_apart(control: TensorCorpus, real: TensorCorpus) -> None:
    """Refuses named control sites that overlap the real ones."""
    near = np.flatnonzero(SitePlaces(real.table).are_near(control.table, OVERLAP_BASES))
    if not len(near):
        return
    codes, names = control.table.codes("reference")
    position, reference = control.table.numbers("position")[near[0]], names[codes[near[0]]]
    raise LampreyError(
        f"{len(near):,} of {len(control):,} control chunks lie within {OVERLAP_BASES} bases of a "
        f"site, where the pore still feels them, such as at position {position} of "
        f"{reference or 'a read'}; choose control_sites further away, or leave that key out and "
        "lamprey chooses them"
    )


def _place_keys(table: ChunkTable) -> Array:
    """Returns each row's position, plus a hash of its reference and strand or else of its read."""
    codes, names = table.codes("reference")
    molecules = np.array([zlib.crc32(name.encode()) for name in names], np.uint64)[codes]
    strands, signs = table.codes("strand")
    is_reverse = np.array([sign == "-" for sign in signs], bool)[strands]
    molecules[is_reverse] = ~molecules[is_reverse]
    if "" in names:
        is_unaligned = codes == names.index("")
        molecules[is_unaligned] = table.numbers("read_key")[is_unaligned]
    return scramble(molecules, 0) + table.numbers("position").astype(np.uint64)
