"""A run as a whole: the config, with its samples, arms and comparisons settled and checked.

Making a plan opens no POD5 or BAM.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.model.comparisons import Classes
from lamprey.pipeline import consistency
from lamprey.pipeline.arms import resolve_arms
from lamprey.pipeline.comparisons import resolve_comparisons
from lamprey.pipeline.config import Config
from lamprey.pipeline.load import load_config, name_sources
from lamprey.pipeline.names import require_distinct
from lamprey.pipeline.sheet import Sample, read_sheet
from lamprey.reads.per_read import read_labels
from lamprey.settings.base import Settings, nearest, shortest
from lamprey.settings.chunks import Anchoring
from lamprey.settings.reads import Sites
from lamprey.settings.split import SPLITS, Pins
from lamprey.settings.training import Arm
from lamprey.storage import Document


class Caller(Settings):
    """A model that calls the predicted samples."""

    # None for the model of one of this run's comparisons.
    file: Path | None
    has_mod_codes: bool
    listed_sites: bool


class Plan(Document):
    FORMAT: ClassVar[str] = "lamprey plan"

    config: Config
    # By name, so that the sheet's order changes no result.
    samples: tuple[Sample, ...]
    predicted: tuple[str, ...]
    callers: dict[str, Caller]
    comparisons: dict[str, Classes] = Field({})
    arms: dict[str, Arm] = Field({})

    @property
    def trains(self) -> bool:
        return not self.config.model

    @property
    def labelled(self) -> list[Sample]:
        """The samples in the corpus."""
        return [sample for sample in self.samples if self.trains and sample.is_labelled]

    @property
    def has_levels(self) -> bool:
        return self.trains and self.config.levels != "none"

    @property
    def has_control(self) -> bool:
        return self.trains and self.config.control_sites is not None

    @property
    def pins(self) -> Pins:
        pinned = {split: [s.name for s in self.labelled if s.split == split] for split in SPLITS}
        return Pins.model_validate({f"{split}_sample": own for split, own in pinned.items()})

    def shard_count(self, sample: Sample) -> int:
        return self.config.sample_shards.get(sample.name, self.config.shards)


def make_plan(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Plan:
    config, source = load_config(files, overrides), name_sources(files)
    samples = tuple(_settled(s, config) for s in sorted(read_sheet(config.samples), key=_name))
    _require_known(config.sample_shards, map(_name, samples), f"{source}: sample_shards")
    plan = (_prediction_plan if config.model else _training_plan)(config, samples, source)
    consistency.check_prediction(plan, source)
    consistency.check_outdir(plan, source)
    return plan


def _name(sample: Sample) -> str:
    return sample.name


def _settled(sample: Sample, config: Config) -> Sample:
    """A sample's own reference and site lists take the place of the config's."""

    def own_or(own: Path | None, shared: Path | None = None) -> Path | None:
        return shortest(own) if own else shared

    return replace(
        sample,
        pod5=tuple(map(shortest, sample.pod5)),
        bam=tuple(map(shortest, sample.bam)),
        moves_bam=tuple(map(shortest, sample.moves_bam)),
        reference=own_or(sample.reference, config.reference),
        bed=own_or(sample.bed, config.sites.bed),
        anchors=own_or(sample.anchors, config.sites.anchors),
        read_labels=own_or(sample.read_labels),
    )


def _training_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    comparisons = resolve_comparisons(config.comparisons, _labels(samples, config), source)
    _require_known(config.predict.comparisons, comparisons, f"{source}: predict.comparisons")
    listed = any(s.bed or s.anchors for s in samples if s.is_labelled)
    callers = {
        name: Caller(
            file=None,
            has_mod_codes=not config.tagging.mod_codes.keys().isdisjoint(comparisons[name]),
            listed_sites=listed,
        )
        for name in config.predict.comparisons or comparisons
    }
    chosen = _chosen_samples(config, samples, source)
    predicted = tuple(s.name for s in samples if s.name in chosen or not s.is_labelled)
    plan = Plan(
        config=config,
        samples=samples,
        predicted=predicted,
        callers=callers if predicted else {},
        comparisons=comparisons,
        arms=resolve_arms(config, source),
    )
    consistency.check_training(plan, source)
    return plan


def _labels(samples: Sequence[Sample], config: Config) -> list[str]:
    labels = {sample.label for sample in samples if sample.label}
    for table in {sample.read_labels for sample in samples if sample.read_labels}:
        labels.update(read_labels(table).values())
    if len(labels) < 2:
        found = ", ".join(labels) or "none"
        raise LampreyError(
            f"{config.samples}: training needs two labels or more (found: {found}); "
            "label more samples, or name an existing model in the config as model"
        )
    return sorted(labels)


def _chosen_samples(config: Config, samples: Sequence[Sample], source: str) -> Sequence[str]:
    names, chosen = [sample.name for sample in samples], config.predict.samples
    if chosen == ("all",) and "all" not in names:
        return names
    _require_known(chosen, names, f"{source}: predict.samples")
    return chosen


def _prediction_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    # onnxruntime is slow to import, and only this kind of run needs it here.
    from lamprey.model.runtime import read_contract

    contracts = [read_contract(path) for path in config.model]
    require_distinct((contract.name for contract in contracts), "model", source)
    first, given = contracts[0], config.sites.motifs
    if given and any(given != contract.motifs for contract in contracts):
        raise LampreyError(
            f"{source}: a model calls the motifs that it trained on; leave out motif"
        )
    callers = {
        contract.name: Caller(
            file=path,
            has_mod_codes=bool(contract.tagging.mod_codes),
            listed_sites=contract.listed_sites,
        )
        for path, contract in zip(config.model, contracts, strict=True)
    }
    # Each sample's check looks for what the first model will.
    sites = Sites(motif=tuple(m for m, _ in first.motifs), offset=tuple(o for _, o in first.motifs))
    anchoring = Anchoring(molecule=config.chunks.molecule, anchor=first.spec.anchor)
    checked = {"sites": sites, "chunks": config.chunks.model_copy(update=dict(anchoring))}
    chosen = _chosen_samples(config, samples, source)
    kept = tuple(s for s in samples if not chosen or s.name in chosen or not s.is_labelled)
    return Plan(
        config=config.model_copy(update=checked),
        samples=kept,
        predicted=tuple(map(_name, kept)),
        callers=callers,
    )


def _require_known(names: Iterable[str], known: Iterable[str], place: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise LampreyError(f"{place}: there is no {name}; {nearest(name, known)}")
