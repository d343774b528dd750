"""Whether a model may call these reads, and at which of their sites."""

from collections.abc import Collection
from pathlib import Path

from lamprey.corpus.manifest import Manifest
from lamprey.errors import LampreyError
from lamprey.model.contract import Contract
from lamprey.predict.settings import SiteChoice
from lamprey.reads.chemistry import Chemistry
from lamprey.settings.reads import Sites


def sites_for(model: Path, contract: Contract, choice: SiteChoice) -> Sites:
    """The model's motifs, narrowed by the user's lists."""
    motifs, offsets = [m for m, _ in contract.motifs], [o for _, o in contract.motifs]
    sites = Sites(
        motif=tuple(motifs), offset=tuple(offsets), bed=choice.bed, anchors=choice.anchors
    )
    if sites.is_empty:
        raise LampreyError(
            f"{model}: it was trained on listed sites and has no motif; "
            "give the sites to score with --bed or --anchors"
        )
    if contract.listed_sites and not (choice.bed or choice.anchors or choice.all_motif_sites):
        raise LampreyError(
            f"{model}: it was trained only on listed matches of {sites.describe()}; give the sites "
            "to score with --bed or --anchors, or score every match with --all-motif-sites"
        )
    return sites


def require_same_chemistry(
    model: Path, contract: Contract, found: Chemistry, source: object
) -> None:
    trained = contract.origin.chemistry
    if found.molecule != contract.spec.molecule or trained not in (None, found):
        raise LampreyError(
            f"{model}: it was trained on {trained or contract.spec.molecule.upper()}, but {source} "
            f"is {found}; use a model that was trained on this chemistry"
        )


def require_same_chunks(model: Path, contract: Contract, corpus: Manifest, source: object) -> None:
    if corpus.origin.chemistry:
        require_same_chemistry(model, contract, corpus.origin.chemistry, source)
    differences = contract.spec.differences(corpus.spec)
    differences += ["motif and offset"] * (contract.motifs != corpus.motifs)
    if differences:
        raise LampreyError(
            f"{model} and {source} differ in {'; '.join(differences)}; "
            "call the reads with predict, which cuts them as the model needs"
        )


def doubts(
    model: Path, contract: Contract, basecallers: Collection[str], has_fasta: bool
) -> list[str]:
    """What may make the probabilities less accurate than they were on the model's test reads."""
    found = [
        _other_basecaller(contract.origin.basecallers, basecallers),
        _other_extractor(contract),
        _other_reference(contract, has_fasta),
    ]
    return [f"{model}: {doubt}" for doubt in found if doubt]


def _other_basecaller(trained: Collection[str], found: Collection[str]) -> str | None:
    if not trained or (found and set(found) <= set(trained)):
        return None
    these = f"by {', '.join(sorted(found))}" if found else "by a model that the BAM does not name"
    return (
        f"it was trained on reads basecalled by {', '.join(trained)}, and these are basecalled "
        f"{these}; move tables differ between basecallers, so check it on a known sample"
    )


def _other_extractor(contract: Contract) -> str | None:
    if contract.spec.cut_by == "lamprey":
        return None
    return (
        f"it was trained on chunks cut by {contract.spec.cut_by}, which may differ from lamprey's "
        "and do not name their chemistry; prepare the training reads with lamprey to be sure"
    )


def _other_reference(contract: Contract, has_fasta: bool) -> str | None:
    origin = contract.origin
    if contract.spec.anchor == "basecall" or not origin.reference_from:
        return None
    if has_fasta and "fasta" not in origin.reference_from:
        return (
            "it was trained with reference bases from MD tags, which differ from a FASTA's "
            "wherever that has an N; leave out the reference to give it the same bases"
        )
    # A FASTA without an N holds the same bases as the MD tags.
    if not has_fasta and "md" not in origin.reference_from and origin.ambiguities != {}:
        restored = "its Ns are restored where references have the names they had then"
        lost = "its Ns were too many to store, and MD tags show other bases there"
        return (
            "it was trained with a FASTA, and the reference now comes from MD tags; "
            f"{lost if origin.ambiguities is None else restored}; give the FASTA to be sure"
        )
    return None
