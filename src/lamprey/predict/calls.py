"""The calls folder: what the first pass hands to the second."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from lamprey.common.arrays import Array
from lamprey.common.external_sort import Run, merged_blocks, open_runs
from lamprey.common.messages import log, warn
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.fates import Fates
from lamprey.corpus.manifest import FateCounts
from lamprey.errors import LampreyError
from lamprey.model.error_rates import ErrorRates
from lamprey.model.metadata import ModelMetadata, model_status
from lamprey.model.runtime import read_metadata
from lamprey.model.status import Status
from lamprey.model.trained_on import FLANK, LETTERS, SeenReads, flanked
from lamprey.settings.base import Settings, added
from lamprey.settings.calls import Tagging
from lamprey.settings.chunks import KMER_FLANK, ChunkSpec
from lamprey.settings.classes import Classes, control_rank
from lamprey.settings.document import Document

CONTEXT, LEVELS, MISMATCHES = "context", "levels", "mismatches"
# The signal is kept for this many bases on each side of the site.
REACH = 5
OFFSETS = np.arange(-REACH, REACH + 1)
# Levels are stored as multiples of this, in units of the normalised signal.
LEVEL_STEP = 1 / 32
# The first of these that the model's chunks have.
LEVEL_CHANNELS = ("refined_level_mean", "level_mean", "refined_level_median", "level_median")
CONTEXT_SHAPE = (len(LETTERS),) * (2 * FLANK + 1)
# In the order of their numbers.
CONTEXTS = tuple(map("".join, product(LETTERS, repeat=len(CONTEXT_SHAPE))))

CALLS_FILE = "calls.json"
UNFAMILIAR = "unfamiliar"
# Further fields of a site, where the model takes off each tRNA's own signal.
BASELINE_READS, UNCHARGED_CHANCE = "baseline_reads", "uncharged_chance"

POOR_VERDICT = re.compile(r"(?P<path>.*): its verdict is (?P<word>\w+)(?P<odd> \(sample )?")


def site_surroundings(chunks: Chunks, spec: ChunkSpec) -> dict[str, Array]:
    """Returns each site's 5-mer as a number, its bases' levels, and their mismatches as bits."""
    levels = np.rint(_around(chunks, spec, LEVEL_CHANNELS) / LEVEL_STEP).clip(-127, 127)
    mismatches = _around(chunks, spec, ("mismatch",)) @ (1 << np.arange(len(OFFSETS)))
    contexts = np.ravel_multi_index(tuple(flanked(chunks.kmer, (FLANK, FLANK)).T), CONTEXT_SHAPE)
    return {
        CONTEXT: contexts.astype("<u2"),
        LEVELS: levels.astype("i1"),
        MISMATCHES: mismatches.astype("<u2"),
    }


def _around(chunks: Chunks, spec: ChunkSpec, channels: tuple[str, ...]) -> Array:
    """Returns a channel at `OFFSETS`. It is 0 where the chunks lack the channel or the base."""
    values, (before, after) = np.zeros((len(chunks), len(OFFSETS)), np.float32), spec.feature_bases
    if name := next((name for name in channels if name in spec.channels), None):
        left, right = min(before, REACH), min(after, REACH)
        stored = chunks.features[:, spec.channels.index(name), before - left : before + right + 1]
        values[:, REACH - left : REACH + right + 1] = stored
    return values


def has_surroundings(sites: np.dtype[np.void]) -> bool:
    """Calls from lamprey 0.2 or older have none."""
    return CONTEXT in (sites.names or ())


def context_bases(contexts: Array) -> Array:
    """Returns the base codes of 5-mers, as (sites, 5)."""
    return np.stack(np.unravel_index(contexts, CONTEXT_SHAPE), axis=1)


def mismatches_of(sites: Array) -> Array:
    return sites[MISMATCHES][:, None] >> np.arange(len(OFFSETS)) & 1


def sites_file(folder: Path, model: int) -> Path:
    return folder / f"{model}.sites"


def read_fates_file(folder: Path, recipe: int) -> Path:
    return folder / f"{recipe}.read_fates.tsv"


def site_dtype(classes: int, name_length: int, has_marks: bool) -> np.dtype[np.void]:
    """Returns the row type of a scored site. `key` is its record's place in the user's BAMs.

    Only a model that describes its training chunks marks the sites that are unlike them.
    """
    return np.dtype(
        [
            ("key", "<u8"),
            ("parent_key", "<u8"),
            ("probabilities", "<f4", (classes,)),
            ("reference", "<i4"),
            ("position", "<i4"),
            ("called_base", "<i4"),
            ("reverse", "?"),
            ("base", "u1"),
            ("name", f"S{name_length}"),
            *([(UNFAMILIAR, "u1")] if has_marks else []),
        ]
    )


@dataclass(frozen=True, eq=False)
class Block:
    """One model's sites on some consecutive records."""

    sites: Array
    calls: Array
    # None where nothing says which reads the model trained on.
    trained_on: Array | None

    @property
    def is_new(self) -> Array:
        return np.ones(len(self.sites), bool) if self.trained_on is None else ~self.trained_on

    @property
    def unfamiliar(self) -> Array | None:
        """Returns each site's bits of `Familiar.marks`, unless the model or the calls are older."""
        return self.sites[UNFAMILIAR] if UNFAMILIAR in (self.sites.dtype.names or ()) else None

    def take(self, rows: Array) -> "Block":
        marks = None if self.trained_on is None else self.trained_on[rows]
        return Block(self.sites[rows], self.calls[rows], marks)


class BaselineCard(Settings):
    # The classes that the model could not learn, and the error rates of its `UnchargedClass`.
    unlearned: tuple[str, ...]
    error_rates: ErrorRates | None

    @classmethod
    def of(cls, metadata: ModelMetadata) -> Self | None:
        """Recalibration changes the probabilities, so those rates then no longer hold."""
        uncharged = None if metadata.recalibration else metadata.uncharged
        if not metadata.baseline:
            return None
        rates = uncharged.error_rates if uncharged else None
        return cls(unlearned=metadata.baseline.unlearned, error_rates=rates)


class ModelCard(Settings):
    """As much of a model's metadata as the outputs need."""

    name: str
    sha256: str
    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    tagging: Tagging
    labels: tuple[str, ...]
    corpus_digest: str
    sites: str
    # Models that cut their chunks alike share a recipe, and so their fates.
    recipe: int
    error_rates: ErrorRates | None = added(None)
    class_labels: Classes = added({})
    # Says which chemistries differ, if the reads are of another than the training reads.
    across_chemistries: str = added("")
    # None in older calls.
    status: Status | None = added(None)
    seen_reads: SeenReads | None = added(None)
    recalibration_reads: SeenReads | None = added(None)
    earlier_reads: SeenReads | None = added(None)
    part_of: str = added("")
    baseline: BaselineCard | None = added(None)
    # The bases before and after a site that its chunk describes.
    feature_bases: tuple[int, int] = added((7, 7))
    # Whether it trained on so many sites that it knows the chemistry, and not only those sites.
    is_of_any_site: bool = added(False)

    def judged(self, metadata: ModelMetadata, crossing: str) -> Self:
        """Returns the card with the model's status on these reads, and its training reads."""
        familiar = metadata.familiar
        return self.model_copy(
            update={
                "across_chemistries": crossing,
                "status": model_status(metadata, crossing),
                "seen_reads": metadata.seen_reads,
                "recalibration_reads": metadata.recalibration and metadata.recalibration.reads,
                "earlier_reads": metadata.earlier_reads,
                "part_of": metadata.part_of,
                "feature_bases": metadata.spec.feature_bases,
                "is_of_any_site": bool(familiar and max(familiar.flanks) < KMER_FLANK),
            }
        )

    def labels_by_class(self) -> Classes:
        """Returns the classes' labels, which older calls do not know."""
        return self.class_labels or dict.fromkeys(self.classes, ())

    def plain_class(self) -> int | None:
        """Returns the class without the chemistry, if its tags, its name or its labels tell."""
        uncoded = [name for name in self.classes if name not in self.tagging.mod_codes]
        if name := self.tagging.uncharged_class or (len(uncoded) == 1 and uncoded[0]):
            return self.classes.index(name)
        ranks = [
            (rank, self.classes.index(name))
            for name in uncoded
            for word in (name, *self.labels_by_class()[name])
            if (rank := control_rank(word))
        ]
        return min(ranks)[1] if ranks else None

    def classes_by_code(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for index, name in enumerate(self.classes):
            if name in self.tagging.mod_codes:
                codes.setdefault(self.tagging.mod_codes[name], []).append(index)
        return codes


class CallsManifest(Document):
    FORMAT: ClassVar[str] = "lamprey calls"

    # Those that were read, without any that were skipped as bad.
    bams: tuple[Path, ...]
    # Which shard this is, from 1, and of how many.
    part: tuple[int, int]
    models: tuple[ModelCard, ...]
    # One for each recipe.
    tallies: tuple[FateCounts, ...]
    # The settings that all of a sample's shards must share.
    selection: dict[str, str]
    max_failure_fraction: float
    references: tuple[str, ...]
    warnings: tuple[str, ...]
    # What `lamprey shard` stamped on all the shards that it wrote together.
    sample: str = added("")


@dataclass(frozen=True, eq=False)
class SampleCalls:
    """The calls folders of all of a sample's shards, in order."""

    folders: tuple[Path, ...]
    manifests: tuple[CallsManifest, ...]
    # The numbers that `sites` gives the references, and last the unaligned sites. Default: theirs.
    renumbered: Array | None = None

    @classmethod
    def open(cls, folders: Sequence[Path]) -> Self:
        first_folder, first = folders[0], CallsManifest.load(folders[0] / CALLS_FILE)
        shards = [(first_folder, first)]
        for folder in folders[1:]:
            other = CallsManifest.load(folder / CALLS_FILE)
            for key in ("models", "selection", "references"):
                if getattr(other, key) != getattr(first, key):
                    raise LampreyError(
                        f"{first_folder} and {folder} differ in their {key}; "
                        "call all of a sample's shards with the same models and flags"
                    )
            if other.sample != first.sample:
                raise LampreyError(
                    f"{first_folder} and {folder} are shards of different samples "
                    f"({first.bams[0]}, {other.bams[0]}); gather each sample on its own"
                )
            # The records of training reads are large, so one copy serves all shards.
            shards.append((folder, other.model_copy(update={"models": first.models})))
        shards.sort(key=lambda shard: shard[1].part)
        parts, count = [manifest.part for _, manifest in shards], first.part[1]
        if parts != [(number + 1, count) for number in range(count)]:
            found = ", ".join("{} of {}".format(*part) for part in parts)
            raise LampreyError(
                f"{first_folder}: the folders hold shard {found}; give each of one sample's once"
            )
        return cls(tuple(folder for folder, _ in shards), tuple(manifest for _, manifest in shards))

    @property
    def first(self) -> CallsManifest:
        return self.manifests[0]

    @property
    def records(self) -> int:
        return sum(manifest.tallies[0].records for manifest in self.manifests)

    def fates(self, model: ModelCard) -> Fates:
        return Fates.total(manifest.tallies[model.recipe] for manifest in self.manifests)

    def judge_yield(self, source: object) -> None:
        """Stops on a poor yield, as prepare does."""
        for model in {model.recipe: model for model in self.first.models}.values():
            fates = self.fates(model)
            log.info("%s", fates.yield_line())
            fates.judge(source, model.sites, self.first.max_failure_fraction)

    def runs(self, model: int) -> list[Run]:
        runs = []
        for folder, manifest in zip(self.folders, self.manifests, strict=True):
            path = sites_file(folder, model)
            shard_runs = open_runs(path)
            expected = manifest.tallies[manifest.models[model].recipe].chunks
            if sum(run.length for run in shard_runs) != expected:
                raise LampreyError(f"{path}: damaged (it lacks sites); run predict again")
            runs += shard_runs
        return runs

    def sites(self, model: int) -> Iterator[Array]:
        """Yields a model's sites in blocks, in no order. A record's sites are in one block."""
        for run in self.runs(model):
            for _, (sites,) in merged_blocks([[run]]):
                if self.renumbered is not None:
                    sites["reference"] = self.renumbered[sites["reference"]]
                yield sites

    def holds_any(self, model: int, reads: SeenReads) -> bool:
        return any(reads.holds(sites["parent_key"]).any() for sites in self.sites(model))


def with_statuses(sample: SampleCalls) -> SampleCalls:
    """Adds the models' statuses, which calls from lamprey 0.2 or older lack.

    A status comes from the model's file in the same results folder, or else from the warnings.
    """
    first = sample.first
    if all(card.status for card in first.models):
        return sample
    all_metadata, cards, doubts = _run_models(sample.folders[0]), [], []
    for card in first.models:
        if metadata := all_metadata.get(card.sha256):
            cards.append(card.judged(metadata, card.across_chemistries))
            continue
        cards.append(card.model_copy(update={"status": _warned_status(card, first)}))
        doubts.append(
            f"{sample.folders[0]}: calls from lamprey 0.2 or older hold neither the whole verdict "
            f"of the model {card.name} nor its training reads; run predict again to check both"
        )
    warn("older_calls", *doubts)
    judged = first.model_copy(update={"models": tuple(cards)})
    return replace(sample, manifests=(judged, *sample.manifests[1:]))


def _run_models(calls: Path) -> dict[str, ModelMetadata]:
    """Returns by checksum the models of the run that holds `calls/SAMPLE/SHARD`."""
    found: dict[str, ModelMetadata] = {}
    for path in calls.resolve().parent.parent.parent.glob("models/*/model.onnx"):
        with suppress(LampreyError):
            metadata, own = read_metadata(path), hashlib.sha256(path.read_bytes()).hexdigest()
            found |= dict.fromkeys((own, metadata.exported_sha256), metadata)
    return found


def _warned_status(card: ModelCard, manifest: CallsManifest) -> Status:
    for said in filter(None, map(POOR_VERDICT.match, manifest.warnings)):
        # A warning names only a file. If no model has that name, it applies to all of them.
        path = Path(said["path"])
        named = {model.name for model in manifest.models} & {path.stem, path.parent.name}
        if named and card.name not in named:
            continue
        if said["word"] == "confounded":
            return "confounded"
        if said["odd"] or said["word"] == "none":
            return "mislabelled" if said["odd"] else "chance"
    if card.across_chemistries:
        return "chemistry"
    return "ok" if card.error_rates else "uncalibrated"
