"""The first pass: cuts the reads in POD5 order, and writes each site's probabilities."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from lamprey.common.arrays import Array
from lamprey.common.external_sort import RunWriter
from lamprey.common.messages import log, warn, warnings_so_far
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.manifest import FateCounts
from lamprey.corpus.model_inputs import model_inputs
from lamprey.model.runtime import BATCH, ModelFile
from lamprey.model.trained_on import NEW_CONTEXT
from lamprey.predict.calls import (
    BASELINE_READS,
    CALLS_FILE,
    UNCHARGED_CHANCE,
    UNFAMILIAR,
    BaselineCard,
    CallsManifest,
    ModelCard,
    SampleCalls,
    read_fates_file,
    site_dtype,
    site_surroundings,
    sites_file,
)
from lamprey.predict.suitability import (
    crossing_doubt,
    judge_chemistry,
    sites_for,
    warn_of_model,
    warn_of_pore,
)
from lamprey.reads.adapter import at_junctions
from lamprey.reads.extraction import Batch, Extraction
from lamprey.reads.files import Alignments, OpenReads, input_files
from lamprey.reads.options import chemistry_of
from lamprey.reads.request import ChunkRecipe, ReadSelection, Request
from lamprey.samples.per_read import read_labels
from lamprey.settings.base import Settings, Several, Share, UserPath
from lamprey.settings.calls import AcrossChemistries, SiteChoice
from lamprey.settings.chunks import KMER_FLANK, Molecule
from lamprey.settings.reads import Accounting, Filter, ReadFiles, ReferencePath

# The chunks that one thread scores at a time.
PIECE = 2 * BATCH


class Scoring(Settings):
    """All that decides which sites get which probabilities."""

    model: Several[UserPath] = Field(min_length=1, description="ONNX models, run in one pass.")
    files: ReadFiles
    reference: ReferencePath = None
    molecule: Molecule | None = Field(None, description="Default: detected from the files.")
    across_chemistries: AcrossChemistries = False
    sites: SiteChoice = SiteChoice()
    filter: Filter = Filter()
    read_labels: UserPath | None = Field(
        None, description="Table of read_id and label: only the reads that it labels are called."
    )
    max_failure_fraction: Share = Accounting.model_fields["max_failure_fraction"]  # type: ignore[assignment]

    def selection(self) -> dict[str, str]:
        """Returns what decides which records and sites are scored, but for the files of reads."""
        chosen = {"has_reference": bool(self.reference), **dict(self.sites), **dict(self.filter)}
        chosen |= {"read_labels": self.read_labels} if self.read_labels else {}
        chosen |= {"barcode": " ".join(self.files.barcode)} if self.files.barcode else {}
        return {key: str(value) for key, value in chosen.items()}

    def inputs(self) -> list[Path | None]:
        sites = self.sites
        lists = [self.reference, sites.bed, sites.anchors, self.filter.region_bed, self.read_labels]
        return [*self.model, *input_files(self.files), *lists]


class SiteScorer:
    """Opens the models, and refuses what can be refused without reading any reads."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring
        # The files that were read, once `write` has opened them.
        self.alignments = Alignments(())
        self._models = [(path, ModelFile.open(path)) for path in scoring.model]
        self._recipes: list[ChunkRecipe] = []
        self.cards = tuple(self._add_model(path, model) for path, model in self._models)

    def write(self, folder: Path, threads: int, lists_fates: bool) -> SampleCalls:
        """Fills an empty folder."""
        scoring, recipes = self._scoring, self._recipes
        reads = OpenReads(scoring.files, folder, threads, scoring.reference)
        self.alignments = reads.alignments
        cards = tuple(self._cards_for(reads))
        if lists_fates:
            recipes = [
                replace(recipe, fate_listing=read_fates_file(folder, number))
                for number, recipe in enumerate(recipes)
            ]
        scope = ReadSelection(scoring.filter, scoring.reference, read_labels(scoring.read_labels))
        bed = folder / "junctions.bed"
        recipes = [at_junctions(recipe, reads, scoring.reference, bed) for recipe in recipes]
        extraction = Extraction(Request(reads, recipes, scope))
        bed.unlink(missing_ok=True)
        self._warn_of_models(extraction, cards)
        self._score(extraction, folder, threads)
        log.info("%s", extraction.traffic())
        manifest = CallsManifest(
            bams=reads.files.bam,
            part=_part(reads.header),
            sample=_sample_stamp(reads.header),
            models=cards,
            tallies=tuple(FateCounts(**dict(fates)) for fates in extraction.fates()),
            selection=scoring.selection(),
            max_failure_fraction=scoring.max_failure_fraction,
            references=tuple(extraction.references),
            warnings=warnings_so_far(),
        )
        manifest.save(folder / CALLS_FILE)
        return SampleCalls((folder,), (manifest,))

    def _add_model(self, path: Path, model: ModelFile) -> ModelCard:
        metadata = model.metadata
        sites = sites_for(path, metadata, self._scoring.sites)
        inputs = [given for member in metadata.members for given in member.inputs]
        # Models of the same sites share their chunks, so all of them decide what those hold.
        members = [member for _, other in self._models for member in other.metadata.members]
        recipe = ChunkRecipe(
            metadata.spec,
            sites,
            metadata.origin.ambiguities or {},
            needs_qualities=any("base_quality" in given.channels for given in inputs),
            features_only=all(member.view.inputs == ("features",) for member in members),
        )
        if recipe not in self._recipes:
            self._recipes.append(recipe)
        return ModelCard(
            name=metadata.name,
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
            classes=metadata.classes,
            thresholds=metadata.thresholds,
            tagging=metadata.tagging,
            labels=tuple(
                label for class_labels in metadata.labels.values() for label in class_labels
            ),
            corpus_digest=metadata.corpus_digest,
            sites=sites.describe(),
            recipe=self._recipes.index(recipe),
            error_rates=metadata.error_rates,
            class_labels=metadata.labels,
            baseline=BaselineCard.of(metadata),
        )

    def _cards_for(self, reads: OpenReads) -> Iterator[ModelCard]:
        """Yields the models' cards, each with its note on these reads' chemistry."""
        scoring, source = self._scoring, reads.files.bam[0]
        for (path, model), card in zip(self._models, self.cards, strict=True):
            found = chemistry_of(reads, scoring.molecule, assumed=model.metadata.spec.molecule)
            note = judge_chemistry(path, model.metadata, found, source, scoring.across_chemistries)
            yield card.judged(model.metadata, note)

    def _warn_of_models(self, extraction: Extraction, cards: Sequence[ModelCard]) -> None:
        has_fasta = self._scoring.reference is not None
        for (path, model), card in zip(self._models, cards, strict=True):
            if card.across_chemistries and card.status != "ok":
                warn("other_chemistry", crossing_doubt(path, card.across_chemistries))
            warn_of_model(path, model.metadata, extraction.basecallers, has_fasta)
            chemistry = extraction.reads.chemistry(model.metadata.spec.molecule)
            warn_of_pore(path, model.metadata, chemistry)

    def _score(self, extraction: Extraction, folder: Path, threads: int) -> None:
        count = len(self.cards)
        writers = [RunWriter(sites_file(folder, number), count) for number in range(count)]
        with ThreadPoolExecutor(threads) as pool:
            for batches in extraction.batches():
                for (_, model), card, writer in zip(self._models, self.cards, writers, strict=True):
                    if len((batch := batches[card.recipe]).chunks):
                        writer.append(_sites(batch, model, pool, extraction.references))
        for writer in writers:
            writer.flush()
        # As in prepare, this checks the rest of the FASTA against the BAM's header.
        extraction.origin()


def _probabilities(model: ModelFile, chunks: Chunks, pool: Executor) -> Array:
    """Scores a batch in pieces, one a thread: such small graphs gain little from being divided."""

    def score(start: int) -> Array:
        return model.classifier.outputs(chunks.take(slice(start, start + PIECE)))

    return np.concatenate(list(pool.map(score, range(0, len(chunks), PIECE))))


def _scores(
    batch: Batch, model: ModelFile, pool: Executor, references: Sequence[str]
) -> dict[str, Array]:
    """Returns the fields of each site that the model fills."""
    metadata, chunks, columns = model.metadata, batch.chunks, batch.columns
    if not (baseline := metadata.baseline):
        return {"probabilities": _probabilities(model, chunks, pool)}
    places = baseline.places(references, columns["reference"], columns["position"], chunks.kmer)
    chunks = baseline.taken_off(chunks, places, metadata.spec)
    found = {
        "probabilities": _probabilities(model, chunks, pool),
        BASELINE_READS: baseline.reads_at(places).astype("<u2"),
        UNFAMILIAR: baseline.is_unfamiliar(places).astype("u1") * NEW_CONTEXT,
    }
    if metadata.uncharged:
        features = model_inputs(chunks, metadata.spec, metadata.members[0].view)["features"]
        found[UNCHARGED_CHANCE] = metadata.uncharged.chances(features).astype("<f4")
    return found


def _sites(batch: Batch, model: ModelFile, pool: Executor, references: Sequence[str]) -> Array:
    metadata, scores = model.metadata, _scores(batch, model, pool, references)
    marks = scores.pop(UNFAMILIAR, np.uint8(0))
    columns, lengths = batch.columns, batch.columns["name_lengths"]
    width = max(int(lengths.max()), 1)
    names = np.zeros((len(lengths), width), np.uint8)
    names[np.arange(width) < lengths[:, None]] = columns["names"]
    fields = site_dtype(len(metadata.classes), width, bool(metadata.familiar)).descr
    scores |= site_surroundings(batch.chunks, metadata.spec)
    fields += [(n, a.dtype.str, a.shape[1:]) for n, a in scores.items() if n != "probabilities"]
    sites = np.empty(len(lengths), fields)
    for field in ("parent_key", "reference", "position", "called_base", "reverse"):
        sites[field] = columns[field]
    sites["key"], sites["base"] = columns["record"], batch.chunks.kmer[:, KMER_FLANK]
    for field, values in scores.items():
        sites[field] = values
    if metadata.familiar:
        sites[UNFAMILIAR] = marks | metadata.familiar.marks(batch.chunks, metadata.spec)
    sites["name"] = names.view(f"S{width}")[:, 0]
    return sites


def _part(header: str) -> tuple[int, int]:
    found = re.search(r"^@CO\tlamprey part (\d+) of (\d+)$", header, re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else (1, 1)


def _sample_stamp(header: str) -> str:
    found = re.search(r"^@CO\tlamprey sample (\w+)$", header, re.MULTILINE)
    return found[1] if found else ""
