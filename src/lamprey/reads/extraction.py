"""Drives the Rust extractor. Prepare, predict and check all cut their chunks here."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lamprey.arrays import Array, offsets_of
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.manifest import Ambiguities, Origin
from lamprey.errors import LampreyError
from lamprey.extension import native
from lamprey.progress import progress, warn
from lamprey.reads.chemistry import basecall_models, detect
from lamprey.reads.fates import MEANING, Fates
from lamprey.reads.files import OpenReads, Traffic
from lamprey.reads.level_tables import level_values
from lamprey.reads.pairing import PROFILE_BASES, Profiles
from lamprey.reads.per_read import read_anchors
from lamprey.settings.chunks import CONTEXT, KMER_FLANK, ChunkSpec
from lamprey.settings.reads import Filter, Sites

# A FASTA with more runs of N than this is not described in the corpus and the model.
MAX_AMBIGUITIES = 20_000


@dataclass(frozen=True)
class Recipe:
    """One way to cut the reads. With no sites, they are only profiled."""

    spec: ChunkSpec
    sites: Sites | None
    ambiguities: Ambiguities = field(default_factory=dict)
    fate_listing: Path | None = None
    # The level table is a published one that no stage has tried on reads yet.
    has_untried_table: bool = False


@dataclass(frozen=True)
class Scope:
    """Which reads to use, and what they were aligned to."""

    filter: Filter
    reference: Path | None
    read_ids: Sequence[str] | None = None
    max_records: int | None = None
    max_reads: int | None = None
    profile_bases: int = PROFILE_BASES

    def sampled(self, reads: int, bases: int) -> Self:
        return replace(self, max_reads=reads, profile_bases=bases)


@dataclass(frozen=True)
class Batch:
    """Chunks, and the columns of `rust/core/src/extractor/batch.rs` that describe them."""

    chunks: Chunks
    columns: Mapping[str, Array]


class Extraction:
    def __init__(self, reads: OpenReads, recipes: Sequence[Recipe], scope: Scope) -> None:
        self.reads, self.recipes, self.scope = reads, recipes, scope
        self.warnings = list(reads.warnings)
        request = {
            "records": reads.records(scope.filter, scope.read_ids),
            "reference": scope.reference and str(scope.reference),
            "recipes": [_describe(recipe) for recipe in recipes],
            "max_records": scope.max_records,
            "max_reads": scope.max_reads,
            "profile_bases": scope.profile_bases,
        }
        tables = [recipe.spec.levels for recipe in recipes]
        levels = [(level_values(table), table.centre) if table else None for table in tables]
        self._native = native.Extractor(reads.index, json.dumps(request), levels)
        self.references = self._native.references()
        self.warnings += warn(self.status()["warnings"])
        self._chunks = [0] * len(recipes)
        self._plan()

    def batches(self) -> Iterator[list[Batch]]:
        """One batch a recipe, in POD5 order. The first reads also test the pairing."""
        profiles: list[list[tuple[Array, Array]]] | None = [[] for _ in self.recipes]
        for arrays in self._arrays():
            if profiles is not None and any(own["profiles"] for own in arrays):
                profiles = [
                    old + own["profiles"] for old, own in zip(profiles, arrays, strict=True)
                ]
            elif profiles is not None and any(profiles):
                self._judge_pairing(profiles)
                profiles = None
            yield [_batch(own, r.spec) for own, r in zip(arrays, self.recipes, strict=True)]
        self._judge_pairing(profiles or [])
        for fates in self.fates():
            if (accounted := sum(fates.fates.values())) != fates.records:
                raise RuntimeError(f"{fates.records} records entered, {accounted} accounted for")

    def profiles(self) -> list[tuple[Array, Array]]:
        """Cuts only as many reads as it takes to profile the first recipe's."""
        found: list[tuple[Array, Array]] = []
        for arrays in self._arrays():
            found += arrays[0]["profiles"]
            if sum(len(bases) for bases, _ in found) >= self.scope.profile_bases:
                break
        return found

    def status(self) -> dict[str, Any]:
        """The fields of `Progress` in `rust/core/src/extractor/mod.rs`."""
        return json.loads(self._native.progress())

    def traffic(self) -> Traffic:
        return Traffic(**self.status()["traffic"])

    def fates(self) -> list[Fates]:
        status = self.status()
        return [
            Fates.from_counts(counts, status["records"], chunks)
            for counts, chunks in zip(status["fates"], self._chunks, strict=True)
        ]

    def origin(self) -> Origin:
        """Reads the rest of the FASTA, if there is one."""
        ambiguities = json.loads(self._native.ambiguities())
        is_compact = sum(map(len, (ambiguities or {}).values())) <= MAX_AMBIGUITIES
        return Origin(
            chemistry=self.reads.chemistry(self.recipes[0].spec.molecule),
            basecallers=tuple(sorted(self.basecallers)),
            reference_from=("md" if ambiguities is None else "fasta",),
            ambiguities=(ambiguities or {}) if is_compact else None,
        )

    def _plan(self) -> None:
        with progress("reading records") as report:
            while self._native.plan_some():
                report(self.status()["records"])
        status, bam = self.status(), self.reads.files.bam[0]
        if not status["has_moves"] and (status["planned"] or self.fates()[0].attempted):
            raise LampreyError(f"{bam}: {MEANING['no_moves']}, or give moves_bam")
        self.basecallers = self.reads.basecall_models | basecall_models(status["read_groups"])
        # Without runs, this only compares the models with each other.
        detect([], self.basecallers, None, bam)

    def _arrays(self) -> Iterator[list[dict[str, Any]]]:
        with progress("cutting reads", self.status()["planned"]) as report:
            for arrays, done in self._steps():
                for recipe, own in enumerate(arrays):
                    self._chunks[recipe] += len(own["record"])
                report(done)
                yield arrays

    def _steps(self) -> Iterator[tuple[list[dict[str, Any]], int]]:
        """With threads to spare, the next step is cut while the caller handles this one."""

        def step() -> tuple[list[dict[str, Any]], int] | None:
            arrays = self._native.next_batches()
            return (arrays, self.status()["cut"]) if arrays else None

        if self.reads.threads == 1:
            yield from iter(step, None)
            return
        with ThreadPoolExecutor(1) as ahead:
            pending = ahead.submit(step)
            while current := pending.result():
                pending = ahead.submit(step)
                yield current

    def _judge_pairing(self, profiles: Sequence[list[tuple[Array, Array]]]) -> None:
        for recipe, own in zip(self.recipes, profiles, strict=False):
            table, bam = recipe.spec.levels, self.reads.files.bam[0]
            self.warnings += warn(Profiles.of(own).judge(table, bam, recipe.has_untried_table))


def _describe(recipe: Recipe) -> dict[str, Any]:
    sites = recipe.sites
    if sites and sites.is_empty:
        raise LampreyError(
            "no sites are given; give a motif with its offset, a BED file or anchors"
        )
    return {
        "spec": recipe.spec.model_dump(exclude={"levels", "cut_by"}),
        "sites": sites
        and {
            "motifs": sites.motifs,
            "bed": sites.bed and str(sites.bed),
            "anchors": sites.anchors and read_anchors(sites.anchors),
        },
        "ambiguities": recipe.ambiguities,
        "fate_listing": recipe.fate_listing and str(recipe.fate_listing),
    }


def _batch(arrays: dict[str, Any], spec: ChunkSpec) -> Batch:
    chunks = Chunks(
        signal=arrays["signal"].reshape(-1, *spec.signal_shape),
        features=arrays["features"].reshape(-1, *spec.feature_shape),
        kmer=arrays["kmer"].reshape(-1, 2 * KMER_FLANK + 1),
        focus=arrays["focus"].reshape(-1, 2),
        map_values=arrays["map"],
        map_offsets=offsets_of(arrays["map_bases"] + 1),
        context_values=arrays["context"],
        context_offsets=offsets_of(arrays["map_bases"] + 2 * CONTEXT),
    )
    return Batch(chunks, arrays)
