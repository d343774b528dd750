"""Drives the Rust extractor. Prepare, predict and check all cut their chunks here."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lamprey.common.arrays import Array, offsets_of
from lamprey.common.extension import Progress, native
from lamprey.common.messages import progress, warn
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.fates import MEANING, Fates
from lamprey.corpus.manifest import Origin
from lamprey.errors import LampreyError
from lamprey.reads.chemistry import basecallers, detect, known_faults, models_in
from lamprey.reads.files import describe_traffic
from lamprey.reads.pairing import Profiles, ReadExcerpt
from lamprey.reads.request import ChunkRecipe, Request
from lamprey.settings.chunks import CONTEXT, KMER_FLANK

# A FASTA with more runs of N than this is not described in the corpus and the model.
MAX_AMBIGUITIES = 20_000


@dataclass(frozen=True)
class Batch:
    """Chunks, and the columns of `rust/core/src/extractor/batch.rs` that describe them."""

    chunks: Chunks
    columns: Mapping[str, Array]
    # A scan's reads, which give no chunks.
    measured: native.MeasuredReads


class Extraction:
    def __init__(self, request: Request) -> None:
        """Waits until every record is planned."""
        self.reads, self.recipes, self.scope = request.reads, request.recipes, request.scope
        self._native = request.extractor
        self.references = self._native.references()
        warn("selection", *self.status()["warnings"])
        self._chunks = [0] * len(self.recipes)
        self._plan()

    def batches(self) -> Iterator[list[Batch]]:
        """Yields one batch for each recipe, in POD5 order.

        The first reads also test that signal and bases belong together.
        """
        first: list[list[ReadExcerpt]] | None = [[] for _ in self.recipes]
        for arrays in self._arrays():
            if first is not None and any(batch["profiles"] for batch in arrays):
                first = [old + _excerpts(batch) for old, batch in zip(first, arrays, strict=True)]
            elif first is not None and any(first):
                self._judge_pairing(first)
                first = None
            yield [_batch(columns, r) for columns, r in zip(arrays, self.recipes, strict=True)]
        self._judge_pairing(first or [])
        self.warn_of_faults()
        for fates in self.fates():
            if (accounted := sum(fates.fates.values())) != fates.records:
                raise RuntimeError(f"{fates.records} records entered, {accounted} accounted for")

    def warn_of_faults(self) -> None:
        """Warns of the basecaller's known faults by which reads have failed so far."""
        failures = {name for fates in self.fates() for name in fates.failures}
        warn("dorado_fault", *known_faults(self.reads.header, failures))

    def excerpts(self) -> list[ReadExcerpt]:
        """Returns the first recipe's first reads, and cuts no more than the scope asks for."""
        found: list[ReadExcerpt] = []
        for arrays in self._arrays():
            found += _excerpts(arrays[0])
            if sum(len(read.bases) for read in found) >= self.scope.profile_bases:
                break
        return found

    def status(self) -> Progress:
        """Returns how far the extractor has come."""
        return json.loads(self._native.progress())

    def traffic(self) -> str:
        return describe_traffic(self.status()["traffic"])

    def fates(self) -> list[Fates]:
        status = self.status()
        return [
            Fates.from_counts(counts, status["records"], chunks)
            for counts, chunks in zip(status["fates"], self._chunks, strict=True)
        ]

    def origin(self) -> Origin:
        """Returns where the chunks came from. It reads the rest of the FASTA, if there is one."""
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
        named = self.reads.header, [*self.reads.read_groups, *status["read_groups"]]
        self.basecallers = basecallers(*named)
        # Without runs, this only compares the models with each other.
        detect([], models_in(*named), None, bam)

    def _arrays(self) -> Iterator[list[dict[str, Any]]]:
        with progress("cutting reads", self.status()["planned"]) as report:
            while arrays := self._native.next_batches():
                for recipe, columns in enumerate(arrays):
                    self._chunks[recipe] += len(columns["record"])
                report(self.status()["cut"])
                yield arrays

    def _judge_pairing(self, excerpts: Sequence[list[ReadExcerpt]]) -> None:
        for recipe, reads in zip(self.recipes, excerpts, strict=False):
            table, bam = recipe.spec.levels, self.reads.files.bam[0]
            Profiles.of(reads).judge(table, bam, recipe.has_untried_table)


def _excerpts(arrays: dict[str, Any]) -> list[ReadExcerpt]:
    reads = zip(arrays["profiles"], arrays["traces"], strict=True)
    return [ReadExcerpt(*profile, *rest) for profile, rest in reads]


def _batch(arrays: dict[str, Any], recipe: ChunkRecipe) -> Batch:
    spec = recipe.spec
    signal_shape = (0, 0) if recipe.features_only else spec.signal_shape
    chunks = Chunks(
        signal=arrays["signal"].reshape(len(arrays["record"]), *signal_shape),
        features=arrays["features"].reshape(-1, *spec.feature_shape),
        kmer=arrays["kmer"].reshape(-1, 2 * KMER_FLANK + 1),
        focus=arrays["focus"].reshape(-1, 2),
        map_values=arrays["map"],
        map_offsets=offsets_of(arrays["map_bases"] + 1),
        context_values=arrays["context"],
        context_offsets=offsets_of(arrays["map_bases"] + 2 * CONTEXT),
    )
    if recipe.features_only:
        chunks = chunks.without_maps()
    return Batch(chunks, arrays, arrays["measured"])
