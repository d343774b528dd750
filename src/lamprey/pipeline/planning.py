"""Makes a run's plan from its config and sample sheet. It reads only the start of each BAM."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamprey.common.messages import listing, warn
from lamprey.common.tables import MISSING_VALUES
from lamprey.dorado.requirements import MODEL
from lamprey.errors import LampreyError
from lamprey.pipeline import consistency
from lamprey.pipeline.arms import resolve_arms
from lamprey.pipeline.comparisons import resolve_comparisons
from lamprey.pipeline.config import ArmEntry, ChunksConfig, Config
from lamprey.pipeline.layout import Layout
from lamprey.pipeline.load import load_config, name_sources
from lamprey.pipeline.plan import CallingModel, Plan
from lamprey.samples.checks import Purpose, require_separate_reads
from lamprey.samples.names import require_distinct
from lamprey.samples.paths import bam_files
from lamprey.samples.sheet import Sample, in_sheet_order, read_sheet
from lamprey.settings.base import nearest, shortest
from lamprey.settings.chunks import Anchoring
from lamprey.settings.classes import Classes, Nesting, require_known_labels, resolve_nestings
from lamprey.settings.reads import Sites
from lamprey.settings.scan import resolve_scan_classes
from lamprey.settings.training import Arm
from lamprey.settings.view import DORADO_REACH, ViewSettings

# Dorado's network reads no features. These are for the model that relabels an impure sample.
DORADO_CHANNELS = ("dwell_log", "level_mean", "level_std", "kmer_residual")
# Room for that network's window on either molecule, and for training to squeeze time.
DORADO_STORED_REACH = max(DORADO_REACH.values()) * 5 // 4


def make_plan(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Plan:
    config, source = load_config(files, overrides), name_sources(files)
    sheet = sorted(read_sheet(config.samples), key=lambda sample: sample.name)
    samples = tuple(_with_defaults(sample, config) for sample in sheet)
    _require_known(config.sample_shards, [s.name for s in samples], f"{source}: sample_shards")
    consistency.check_barcodes(samples, config.samples)
    purpose: Purpose = "scan" if config.scans else "call" if config.model else "train"
    require_separate_reads(samples, config.samples, purpose)
    if not config.scans:
        plan = _calling_plan(config, samples, source)
    elif config.predict.samples or any(sample.is_always_called for sample in samples):
        plan = _scan_and_calling_plan(config, samples, source)
    else:
        plan = _scan_plan(config, samples, source)
    consistency.check_outdir(plan, source)
    consistency.check_references(plan)
    consistency.check_origins(plan)
    warn("unused_rows", *_unused_rows(plan, samples))
    return plan


def _with_defaults(sample: Sample, config: Config) -> Sample:
    """Fills in the config's reference and site lists, where the sample names none."""

    def given_or(given: Path | None, shared: Path | None = None) -> Path | None:
        return shortest(given) if given else shared

    return replace(
        sample,
        pod5=tuple(map(shortest, sample.pod5)),
        bam=tuple(map(shortest, sample.bam)),
        moves_bam=tuple(map(shortest, sample.moves_bam)),
        reference=given_or(sample.reference, config.reference),
        bed=given_or(sample.bed, config.sites.bed),
        anchors=given_or(sample.anchors, config.sites.anchors),
        read_labels=given_or(sample.read_labels),
        barcode_table=given_or(sample.barcode_table),
        parts=tuple(_with_defaults(part, config) for part in sample.parts),
    )


def _scan_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    """Plans a scan alone. Of the config's settings for training, only `split` is used."""
    # It needs numpy, which is slow to import.
    from lamprey.reads.sparing import samples_of, samples_to_scan

    if config.model:
        raise LampreyError(f"{source}: a scan uses no model; leave out model, or sites: scan")
    spared, labels = samples_to_scan(
        samples, config.split, config.seed, config.reading.skip_bad_files
    )
    found = list(resolve_scan_classes({}, set().union(*labels.values()), config.samples))
    scans = resolve_comparisons(config.comparisons, found, source)
    members = {name: samples_of(classes, labels) for name, classes in scans.items()}
    used = set().union(*members.values())
    chunks = config.chunks.model_copy(update={"anchor": "reference"})
    return Plan(
        config=config.model_copy(update={"chunks": chunks, "dorado": False}),
        samples=tuple(sample for sample in samples if sample in used),
        predicted=(),
        callers={},
        scans=scans,
        spared=spared,
        scanned={name: tuple(sample.name for sample in its) for name, its in members.items()},
    )


def _scan_and_calling_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    """Plans a scan, and the run that would follow if the config named its peaks as the sites."""
    scan = _scan_plan(config, samples, source)
    peaks = Sites(bed=Path(Layout(config.outdir).peaks))
    config = config.model_copy(update={"sites": peaks, "chunks": scan.config.chunks})
    plan = _calling_plan(config, tuple(_with_defaults(s, config) for s in samples), source)
    return plan.model_copy(
        update={"scans": scan.scans, "scanned": scan.scanned, "spared": scan.spared}
    )


def _calling_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    """Plans a run that calls samples, with models that exist or that it trains."""
    plan = (_prediction_plan if config.model else _training_plan)(config, samples, source)
    consistency.check_prediction(plan, source)
    consistency.check_backgrounds(plan)
    consistency.check_design(plan, source)
    if config.dorado:
        consistency.check_dorado(plan, source)
    if plan.trains:
        consistency.check_mod_codes(config, source)
    conditions = tuple(dict.fromkeys(s.condition for s in plan.called if s.condition))
    found = {"sharing_files": _sharing_files(samples), "conditions": conditions}
    return plan.model_copy(update=found)


def _training_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    labels = _labels(samples)
    if len(labels) < 2:
        raise LampreyError(
            f"{config.samples}: training needs two labels or more (found: "
            f"{', '.join(labels) or 'none'}); label more samples, or name an existing model in "
            "the config as model"
        )
    comparisons = resolve_comparisons(config.comparisons, labels, source, config.tagging)
    _require_known(config.predict.comparisons, comparisons, f"{source}: predict.comparisons")
    listed = any(s.bed or s.anchors for s in samples if s.is_labelled)
    callers = {
        name: CallingModel(
            file=None,
            has_mod_codes=not config.tagging.mod_codes.keys().isdisjoint(comparisons[name]),
            listed_sites=listed,
        )
        for name in config.predict.comparisons or comparisons
    }
    chosen = _chosen_samples(config, samples, source)
    predicted = tuple(s.name for s in samples if s.name in chosen or s.is_always_called)
    plan = Plan(
        config=config,
        samples=samples,
        predicted=predicted,
        callers=callers if predicted else {},
        nestings=_nestings(config, {name: comparisons[name] for name in callers}, source),
        comparisons=comparisons,
        arms=resolve_arms(config, source),
    )
    consistency.check_training(plan, source)
    _warn_of_labels(plan, labels)
    return plan


def _prediction_plan(config: Config, samples: tuple[Sample, ...], source: str) -> Plan:
    # onnxruntime is slow to import, and only this kind of run needs it here.
    from lamprey.model.runtime import read_metadata

    all_metadata = [read_metadata(path) for path in config.model]
    require_distinct((metadata.name for metadata in all_metadata), "model", source)
    first, given = all_metadata[0], config.sites.motifs
    if given and not all(config.sites.admits(metadata.motifs) for metadata in all_metadata):
        raise LampreyError(
            f"{source}: a model calls the motifs that it trained on; leave out motif"
        )
    callers = {
        metadata.name: CallingModel(
            file=path,
            has_mod_codes=bool(metadata.tagging.mod_codes),
            listed_sites=metadata.listed_sites,
        )
        for path, metadata in zip(config.model, all_metadata, strict=True)
    }
    # Each sample's check looks for what the first model will.
    sites = Sites(motif=tuple(m for m, _ in first.motifs), offset=tuple(o for _, o in first.motifs))
    anchoring = Anchoring(molecule=config.chunks.molecule, anchor=first.spec.anchor)
    checked = {"sites": sites, "chunks": config.chunks.model_copy(update=dict(anchoring))}
    chosen = _chosen_samples(config, samples, source)
    kept = tuple(s for s in samples if not chosen or s.name in chosen or s.is_always_called)
    classes = {metadata.name: metadata.labels for metadata in all_metadata}
    require_known_labels(_labels(kept), classes, config.samples)
    return Plan(
        config=config.model_copy(update=checked),
        samples=kept,
        predicted=tuple(sample.name for sample in kept),
        callers=callers,
        nestings=_nestings(config, classes, source),
    )


def _labels(samples: Sequence[Sample]) -> list[str]:
    # Samples may share a table of millions of reads, which is then read once.
    distinct = {(sample.label, sample.read_labels): sample for sample in samples}
    return sorted(set().union(*map(Sample.labels, distinct.values())))


def _chosen_samples(config: Config, samples: Sequence[Sample], source: str) -> Sequence[str]:
    names, chosen = [sample.name for sample in samples], config.predict.samples
    if chosen == ("all",) and "all" not in names:
        return names
    _require_known(chosen, names, f"{source}: predict.samples")
    return chosen


def _nestings(config: Config, models: Mapping[str, Classes], source: str) -> tuple[Nesting, ...]:
    choices = config.predict.within
    return tuple(resolve_nestings(choices, models, f"{source}: predict.within").values())


def _sharing_files(samples: Sequence[Sample]) -> tuple[str, ...]:
    """Returns the samples whose `read_labels` pick reads out of a BAM that others read too."""
    if not any(sample.read_labels for sample in samples):
        return ()
    bams = {
        sample.name: {path.resolve() for path in bam_files(sample.bam) or sample.bam}
        for sample in samples
    }
    users = Counter(path for paths in bams.values() for path in paths)
    return tuple(
        sample.name
        for sample in samples
        if sample.read_labels and any(users[path] > 1 for path in bams[sample.name])
    )


def _require_known(names: Iterable[str], known: Collection[str], place: str) -> None:
    for name in names:
        if name not in known:
            raise LampreyError(f"{place}: there is no {name}; {nearest(name, known)}")


def _unused_rows(plan: Plan, sheet: Sequence[Sample]) -> list[str]:
    """Returns a warning for each reason that leaves rows out."""
    compared = _compared_labels(plan)
    trained = [s for s in plan.labelled if s.read_labels or s.label in compared]
    used = {*plan.predicted, *(s.name for s in (trained if plan.trains else plan.samples))}
    rows: dict[str, list[str]] = {}
    for sample in in_sheet_order(sheet):
        if sample.name not in used:
            why = _why_unused(plan, sample, sample.label in compared)
            rows.setdefault(why, []).append(f"{sample.name} (line {sample.line})")
    return [f"{plan.config.samples}: {listing(names)}: {why}" for why, names in rows.items()]


def _why_unused(plan: Plan, sample: Sample, is_compared: bool) -> str:
    if plan.trains:
        return (
            f"neither trained on nor called, as no comparison has the label {sample.label}; "
            "a sample with an empty label is called"
        )
    if not plan.scans:
        return "not called or scored, as predict.samples names only other labelled samples"
    if sample.split == "test" or is_compared:
        return "left out of the scan, to be kept for the test"
    return f"left out of the scan, as no comparison has the label {sample.label or 'of any read'}"


def _warn_of_labels(plan: Plan, labels: Iterable[str]) -> None:
    called = set(plan.predicted)
    classes = {name for its in plan.comparisons.values() for name in its}
    # `_unused_rows` reports the labels of samples that are not called.
    reported = {sample.label for sample in plan.samples if sample.name not in called}
    if unused := sorted(set(labels) - _compared_labels(plan) - reported):
        warn(
            "unused_label", f"no comparison has the label {listing(unused)}, so no model learns it"
        )
    for name in sorted(classes & MISSING_VALUES):
        remedy = "if it stands for no label, empty its cells"
        warn("missing_value", f"the label {name} is trained on as a class; {remedy}")


def _compared_labels(plan: Plan) -> set[str]:
    comparisons = (plan.comparisons | plan.scans).values()
    return {label for classes in comparisons for labels in classes.values() for label in labels}


def dorado_plan(plan: Plan) -> Plan:
    """Returns the plan whose prepare and train jobs make Dorado's model."""
    config = plan.config
    chunks = ChunksConfig(
        molecule=config.chunks.molecule,
        anchor="basecall",
        window=(DORADO_STORED_REACH, DORADO_STORED_REACH),
        channels=DORADO_CHANNELS,
        like_dorado=True,
    )
    # It reads the original POD5s, so that it never brings a temporary one back.
    reads = config.filter.model_copy(update={"write_pod5": False})
    changed = config.model_copy(update={"chunks": chunks, "filter": reads})
    return plan.model_copy(update={"config": changed, "arms": {MODEL: _dorado_arm(plan)}})


def _dorado_arm(plan: Plan) -> Arm:
    """Returns the arm with the settings under `train`, less those that presume other chunks."""
    alone = plan.config.model_copy(update={"arms": {MODEL: ArmEntry()}})
    arm = resolve_arms(alone, "dorado")[MODEL]
    network = arm.network.model_copy(update={"start_from": None})
    return arm.model_copy(update={"view": ViewSettings(), "network": network})
