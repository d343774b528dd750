"""The first pass: cuts the reads in POD5 order, and writes each site's probabilities."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from lamprey.arrays import Array
from lamprey.model.runtime import BATCH, Model
from lamprey.predict.calls import (
    CALLS_FILE,
    CallsManifest,
    ModelCard,
    SampleCalls,
    Tally,
    read_fates_file,
    site_dtype,
    sites_file,
)
from lamprey.predict.runs import RunWriter
from lamprey.predict.settings import Scoring
from lamprey.predict.suitability import doubts, require_same_chemistry, sites_for
from lamprey.progress import log, warn
from lamprey.reads.extraction import Batch, Extraction
from lamprey.reads.files import OpenReads
from lamprey.reads.request import Recipe, Request, Scope
from lamprey.settings.chunks import KMER_FLANK

# The chunks that one thread scores at a time.
PIECE = 2 * BATCH


class Scorer:
    """Opens the models, and refuses what can be refused without reading any reads."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring
        self._models = [(path, Model.open(path)) for path in scoring.model]
        self._recipes: list[Recipe] = []
        self.cards = tuple(self._enrol(path, model) for path, model in self._models)

    def write(self, folder: Path, threads: int, lists_fates: bool) -> SampleCalls:
        """Fills an empty folder."""
        scoring, recipes = self._scoring, self._recipes
        reads = OpenReads(scoring.files, folder, threads)
        chemistry = reads.chemistry(scoring.molecule)
        for path, model in self._models:
            require_same_chemistry(path, model.contract, chemistry, reads.files.bam[0])
        if lists_fates:
            recipes = [
                replace(own, fate_listing=read_fates_file(folder, number))
                for number, own in enumerate(recipes)
            ]
        extraction = Extraction(Request(reads, recipes, Scope(scoring.filter, scoring.reference)))
        warnings = warn(list(self._doubts(extraction)))
        self._score(extraction, folder, threads)
        log.info("%s", extraction.traffic())
        manifest = CallsManifest(
            bams=reads.files.bam,
            part=_part(reads.header),
            models=self.cards,
            tallies=tuple(Tally(**dict(fates)) for fates in extraction.fates()),
            selection=scoring.selection(),
            max_failure_fraction=scoring.max_failure_fraction,
            references=tuple(extraction.references),
            warnings=(*warnings, *extraction.warnings),
        )
        manifest.save(folder / CALLS_FILE)
        return SampleCalls((folder,), (manifest,))

    def _enrol(self, path: Path, model: Model) -> ModelCard:
        contract = model.contract
        sites = sites_for(path, contract, self._scoring.sites)
        recipe = Recipe(contract.spec, sites, contract.origin.ambiguities or {})
        if recipe not in self._recipes:
            self._recipes.append(recipe)
        return ModelCard(
            name=contract.name,
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
            classes=contract.classes,
            thresholds=contract.thresholds,
            tagging=contract.tagging,
            labels=tuple(label for own in contract.labels.values() for label in own),
            corpus_digest=contract.corpus_digest,
            sites=sites.describe(),
            recipe=self._recipes.index(recipe),
        )

    def _doubts(self, extraction: Extraction) -> Iterator[str]:
        has_fasta = self._scoring.reference is not None
        for path, model in self._models:
            yield from doubts(path, model.contract, extraction.basecallers, has_fasta)

    def _score(self, extraction: Extraction, folder: Path, threads: int) -> None:
        count = len(self.cards)
        writers = [RunWriter(sites_file(folder, number), count) for number in range(count)]
        with ThreadPoolExecutor(threads) as pool:
            for batches in extraction.batches():
                for (_, model), card, writer in zip(self._models, self.cards, writers, strict=True):
                    if len((batch := batches[card.recipe]).chunks):
                        writer.append(_sites(batch, _probabilities(model, batch, pool)))
        for writer in writers:
            writer.flush()
        # As in prepare, this holds the rest of the FASTA against the header.
        extraction.origin()


def _probabilities(model: Model, batch: Batch, pool: Executor) -> Sequence[Array]:
    """Whole pieces go to the threads: such small graphs gain little from threads of their own."""

    def score(start: int) -> Array:
        return model.probabilities(batch.chunks.take(slice(start, start + PIECE)))

    return list(pool.map(score, range(0, len(batch.chunks), PIECE)))


def _sites(batch: Batch, probabilities: Sequence[Array]) -> Array:
    columns, lengths = batch.columns, batch.columns["name_lengths"]
    width = max(int(lengths.max()), 1)
    names = np.zeros((len(lengths), width), np.uint8)
    names[np.arange(width) < lengths[:, None]] = columns["names"]
    sites = np.empty(len(lengths), site_dtype(probabilities[0].shape[1], width))
    for field in ("parent_key", "reference", "position", "called_base", "reverse"):
        sites[field] = columns[field]
    sites["key"], sites["base"] = columns["record"], batch.chunks.kmer[:, KMER_FLANK]
    sites["probabilities"] = np.concatenate(probabilities)
    sites["name"] = names.view(f"S{width}")[:, 0]
    return sites


def _part(header: str) -> tuple[int, int]:
    found = re.search(r"^@CO\tlamprey part (\d+) of (\d+)$", header, re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else (1, 1)
