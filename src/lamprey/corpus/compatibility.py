"""Which corpora may be merged, and what to warn of when they are."""

from collections.abc import Sequence
from itertools import combinations

from lamprey.corpus.encoding import describe_unmapped
from lamprey.corpus.manifest import Origin, Source
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.reads.fates import GROUP, Fates

# A fate's shares of two labels are markedly different this far apart, beyond chance.
MARKED_DIFFERENCE = 0.1
STANDARD_ERRORS = 3


def require_compatible(corpora: Sequence[TensorCorpus]) -> None:
    for corpus in corpora:
        if 0 < corpus.mapped_count < len(corpus):
            problem = describe_unmapped(corpus.mapped_count, len(corpus))
            raise LampreyError(f"{corpus}: {problem}, which is damage; prepare it again")
    first = max(corpora, key=lambda corpus: len(corpus) > 0)
    for other in corpora:
        if differences := _differences(first, other):
            raise LampreyError(
                f"{first} and {other} differ in {'; '.join(differences)}; "
                "merge only samples of one chemistry that were prepared with the same settings"
            )


def _differences(first: TensorCorpus, other: TensorCorpus) -> list[str]:
    differences = first.spec.differences(other.spec)
    if first.manifest.motifs != other.manifest.motifs:
        sites = [
            " or ".join(f"{m} offset {o}" for m, o in c.manifest.motifs) for c in (first, other)
        ]
        differences.append(f"motif and offset ({sites[0] or 'none'} and {sites[1] or 'none'})")
    chemistries = first.manifest.origin.chemistry, other.manifest.origin.chemistry
    if chemistries[0] != chemistries[1]:
        differences.append("chemistry ({} and {})".format(*chemistries))
    if len(other) and bool(first.mapped_count) != bool(other.mapped_count):
        kinds = ["mapped" if corpus.mapped_count else "unmapped" for corpus in (first, other)]
        differences.append("base-to-signal maps ({} and {})".format(*kinds))
    return differences


def joint_origin(origins: Sequence[Origin]) -> Origin:
    listings = [origin.ambiguities for origin in origins]
    joined = {name: runs for listing in listings for name, runs in (listing or {}).items()}
    return Origin(
        chemistry=origins[0].chemistry,
        basecallers=tuple(sorted({name for origin in origins for name in origin.basecallers})),
        reference_from=tuple(
            sorted({kind for origin in origins for kind in origin.reference_from})
        ),
        ambiguities=None if None in listings else joined,
    )


def origin_warnings(origin: Origin) -> list[str]:
    warnings = []
    if len(origin.basecallers) > 1:
        names = ", ".join(origin.basecallers)
        warnings.append(f"the samples have different basecallers ({names}); a model may learn that")
    if len(origin.reference_from) > 1 and origin.ambiguities != {}:
        warnings.append(
            "only some samples have a FASTA, and its Ns differ from MD tags; give all one"
        )
    return warnings


def join_shards(sources: Sequence[Source]) -> list[Source]:
    joined = []
    for key in dict.fromkeys((source.sample, source.label) for source in sources):
        shards = [source for source in sources if (source.sample, source.label) == key]
        joined.append(shards[0].model_copy(update=dict(total_fates(shards))))
    return joined


def total_fates(sources: Sequence[Source]) -> Fates:
    return Fates.total(Fates(records=s.records, chunks=s.chunks, fates=s.fates) for s in sources)


def selective_fates(sources: Sequence[Source]) -> list[str]:
    """Warns of each fate that takes more of one label's reads than of another's."""
    labels = sorted({source.label for source in sources} - {""})
    totals = {label: total_fates([s for s in sources if s.label == label]) for label in labels}
    warnings = []
    for fate in GROUP:
        shares = {label: _share(fates, fate) for label, fates in totals.items()}
        gaps = [(_gap(shares[a], shares[b]), a, b) for a, b in combinations(labels, 2)]
        gap, first, second = max(gaps, default=(0.0, "", ""))
        if gap and fate != "extracted":
            warnings.append(
                f"{fate} takes {shares[first][0]:.0%} of the reads labelled {first} and "
                f"{shares[second][0]:.0%} of those labelled {second}, so it selects on the label"
            )
    return warnings


def _share(fates: Fates, fate: str) -> tuple[float, int]:
    """Of the attempted reads for their fates, so that absent reads do not dilute it."""
    total = max(fates.records if GROUP[fate] == "left_out" else fates.attempted, 1)
    return fates.fates[fate] / total, total


def _gap(first: tuple[float, int], second: tuple[float, int]) -> float:
    error = sum(share * (1 - share) / total for share, total in (first, second)) ** 0.5
    gap = abs(first[0] - second[0])
    return gap if gap > max(MARKED_DIFFERENCE, STANDARD_ERRORS * error) else 0.0
