"""Tells the Rust extractor what to cut. It needs no numpy, so work can start before that loads."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamprey.common.extension import native
from lamprey.corpus.manifest import Ambiguities
from lamprey.errors import LampreyError
from lamprey.reads.files import OpenReads
from lamprey.samples.per_read import read_anchors
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.reads import Filter, Sites
from lamprey.settings.split import SparedReads

# The bases on which the pairing of signal and sequence is judged.
PROFILE_BASES = 30_000


@dataclass(frozen=True)
class ChunkRecipe:
    """One way to cut the reads. With no sites, they are only profiled."""

    spec: ChunkSpec
    sites: Sites | None
    ambiguities: Ambiguities = field(default_factory=dict)
    fate_listing: Path | None = None
    # The level table is a published one that no stage has tried on reads yet.
    has_untried_table: bool = False
    # Records without base qualities fail, as a model would take them for qualities of 0.
    needs_qualities: bool = False
    # Measures every aligned base, in place of cutting chunks.
    scans: bool = False
    # The chunks get no signal and no map.
    features_only: bool = False
    # Cuts control sites beside the sites, in their place: see `control_sites.rs`.
    control_choice: dict[str, int] | None = None


@dataclass(frozen=True)
class ReadSelection:
    """Which reads to use, and what they were aligned to."""

    filter: Filter
    reference: Path | None
    # Empty for all reads.
    read_ids: Collection[str] = ()
    max_records: int | None = None
    max_reads: int | None = None
    profile_bases: int = PROFILE_BASES
    # Reads to leave for a test, and the sheet's name of their run, if it has one.
    spared: SparedReads | None = None
    run: str = ""


class Request:
    """Starts the extractor, which begins on the BAM at once if it has threads to spare."""

    def __init__(
        self, reads: OpenReads, recipes: Sequence[ChunkRecipe], scope: ReadSelection
    ) -> None:
        self.reads, self.recipes, self.scope = reads, recipes, scope
        records, held_out = reads.records(scope.filter, scope.read_ids), []
        if spared := scope.spared:
            records["filter"]["hashes"] = {"seed": spared.seed, "lowest": spared.lowest}
            runs = (scope.run or run["acquisition_id"] for run in reads.runs)
            held_out = [place for place, run in enumerate(runs) if run in spared.spared_runs]
        fields = {
            "records": records,
            "reference": scope.reference and str(scope.reference),
            "recipes": [_describe(recipe) for recipe in recipes],
            "max_records": scope.max_records,
            "max_reads": scope.max_reads,
            "held_out_runs": held_out,
            "profile_bases": scope.profile_bases,
        }
        tables = [recipe.spec.levels for recipe in recipes]
        levels = [(table.decode_values(), table.centre) if table else None for table in tables]
        self.extractor = native.Extractor(reads.index, json.dumps(fields), levels)


def _describe(recipe: ChunkRecipe) -> dict[str, Any]:
    sites = recipe.sites
    if sites and sites.is_empty:
        raise LampreyError(
            "no sites are given; give a motif with its offset, a BED file or anchors"
        )
    return {
        # Not `model_dump`, which leaves out the settings that `added` declares.
        "spec": {key: value for key, value in recipe.spec if key not in ("levels", "cut_by")},
        "sites": sites
        and {
            "motifs": sites.motifs,
            "bed": sites.bed and str(sites.bed),
            "anchors": sites.anchors and read_anchors(sites.anchors),
            "controls": recipe.control_choice,
        },
        "ambiguities": recipe.ambiguities,
        "needs_qualities": recipe.needs_qualities,
        "scans": recipe.scans,
        "features_only": recipe.features_only,
        "fate_listing": recipe.fate_listing and str(recipe.fate_listing),
    }
