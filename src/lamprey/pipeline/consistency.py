"""Refuses, before any job is queued, the mistakes that no single setting or cell shows."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

from lamprey.common.messages import listing, warn
from lamprey.dorado.requirements import output_order, refuse_listed_sites, refuse_mask, site_base
from lamprey.errors import LampreyError, errors_at
from lamprey.pipeline.config import Config
from lamprey.pipeline.layout import Layout
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.resources import gpu_count
from lamprey.samples.checks import (
    heads_of,
    reference_names,
    require_one_reference,
    require_same_references,
    require_shared,
)
from lamprey.samples.contrasts import MOST_LISTED, checked_contrasts
from lamprey.samples.families import require_families_to_fit
from lamprey.samples.sheet import Sample, in_sheet_order
from lamprey.settings.base import nearest
from lamprey.settings.calls import refuse_misplaced, site_bases
from lamprey.settings.reads import OVERLAP_BASES, Sites

# Demux writes a file for each: `MAX_BARCODES` in rust/core/src/bam/demux.rs.
MAX_BARCODES = 800
MAX_TRAINING_JOBS = 50_000


def check_barcodes(samples: Sequence[Sample], sheet: Path) -> None:
    runs: dict[object, set[object]] = {}
    parts = (part for sample in samples for part in sample.per_barcode if part.barcode)
    for sample in in_sheet_order(parts):
        barcodes = runs.setdefault((sample.bam, sample.barcode_table), set())
        barcodes.add(sample.barcode)
        if len(barcodes) > MAX_BARCODES:
            raise LampreyError(
                f"{sheet}, line {sample.line}: {sample.bam[0]} is over the limit of "
                f"{MAX_BARCODES} barcodes; divide the run's BAM first"
            )


def check_training(plan: Plan, source: str) -> None:
    _check_pins(plan, source)
    _check_labels(plan)
    _check_sites(plan, source)
    chunks = plan.config.chunks
    with errors_at(f"{source}: chunks"):
        chunks.check_inputs(plan.has_levels)
    _check_split(plan, source)
    for name, arm in plan.arms.items():
        with errors_at(f"{source}: arm {name}"):
            arm.view.require_held_by(chunks, chunks.resolved_channels(plan.has_levels))
    _check_confound(plan, source)
    _check_class_names(plan, source)
    _check_training_jobs(plan, source)


def _check_sites(plan: Plan, source: str) -> None:
    config = plan.config
    lacking = [sample for sample in plan.labelled if not (sample.bed or sample.anchors)]
    if lacking and not config.sites.motif:
        whose = f" for sample {lacking[0].name}" if lacking != plan.labelled else ""
        raise LampreyError(
            f"{source}: it names no sites{whose}; "
            "add a line such as sites: {motif: CG, offset: 0}, or a preset"
        )
    if plan.control_sites and _overlaps(plan.control_sites, config.sites):
        raise LampreyError(
            f"{source}: control_sites lies within {OVERLAP_BASES} bases of sites, where the "
            "pore still feels them; choose a site further away"
        )


def _overlaps(control: Sites, sites: Sites) -> bool:
    if (control.bed, control.anchors) != (sites.bed, sites.anchors):
        return False
    return control == sites or any(
        motif == other and abs(offset - its) <= OVERLAP_BASES
        for (motif, offset), (other, its) in product(control.motifs, sites.motifs)
    )


def _check_labels(plan: Plan) -> None:
    if all(sample.split == "test" for sample in plan.labelled):
        raise LampreyError(
            f"{plan.config.samples}: every labelled sample is pinned to test; unpin some"
        )
    if any(sample.read_labels for sample in plan.labelled):
        return
    trained = {sample.label for sample in plan.labelled if sample.split in ("", "train")}
    for comparison, classes in plan.comparisons.items():
        for name in (name for name, labels in classes.items() if trained.isdisjoint(labels)):
            sample = next(sample for sample in plan.labelled if sample.label in classes[name])
            raise LampreyError(
                f"{plan.config.samples}, line {sample.line}: every sample of the class {name} is "
                f"pinned to val or test, so {comparison} has none to train on; unpin one"
            )


def _check_pins(plan: Plan, source: str) -> None:
    # A run's own scan spares the test reads, whatever an earlier one left at that path.
    peaks = Path(Layout(plan.config.outdir).peaks)
    samples = [replace(s, bed=None) if s.bed == peaks else s for s in plan.labelled]
    if any(plan.pins.by_split) or any(sample.bed for sample in samples):
        # It needs numpy, which is slow to import.
        from lamprey.reads.sparing import require_fair_test

        with errors_at(f"{source}: split, with the split column of {plan.config.samples}"):
            require_fair_test(samples, plan.config.split)


def _check_split(plan: Plan, source: str) -> None:
    split, runs = plan.config.split, {sample.run for sample in plan.labelled}
    if split.by == "site" and plan.config.chunks.anchor == "basecall":
        raise LampreyError(
            f"{source}: split: under anchor: basecall no chunk has a position on the reference; "
            "split by read, run or reference"
        )
    # A sample without a run has that of its POD5s.
    if all(runs) and (unknown := sorted(set(split.test_runs) - runs)):
        raise LampreyError(
            f"{source}: split.test_runs: no labelled sample is of the run {unknown[0]}; "
            + nearest(unknown[0], sorted(runs))
        )


def _check_confound(plan: Plan, source: str) -> None:
    is_by_sample = any(arm.sampling.confound == "sample" for arm in plan.arms.values())
    if is_by_sample and not any(sample.read_labels for sample in plan.labelled):
        raise LampreyError(
            f"{source}: confound: sample needs samples that hold several classes, and each has "
            "one label; label them with read_labels, or leave confound out"
        )


def _check_class_names(plan: Plan, source: str) -> None:
    config, prior = plan.config, plan.config.calibration.prior
    known = list(dict.fromkeys(name for classes in plan.comparisons.values() for name in classes))
    uncharged = config.tagging.uncharged_class
    named = {
        "tagging.mod_codes": list(config.tagging.mod_codes),
        "tagging.uncharged_class": [uncharged] if uncharged else [],
        "calibration.prior": list(prior),
    }
    for key, names in named.items():
        if unknown := [name for name in names if name not in known]:
            origin = f" (the preset {config.preset} may have set it)" if config.preset else ""
            raise LampreyError(
                f"{source}: {key}: no comparison has the class {unknown[0]}{origin}; "
                + nearest(unknown[0], known)
            )
    for comparison, classes in plan.comparisons.items():
        if 0 < len(lacking := [name for name in classes if name not in prior]) < len(classes):
            raise LampreyError(
                f"{source}: calibration.prior covers only some classes of {comparison}; "
                f"add {lacking[0]}"
            )


def _check_training_jobs(plan: Plan, source: str) -> None:
    """Refuses training jobs that are too many to plan, or that could not be submitted."""
    if len(plan.comparisons) * len(plan.arms) > MAX_TRAINING_JOBS:
        raise LampreyError(
            f"{source}: {len(plan.comparisons):,} comparisons of {len(plan.arms)} arms each are "
            f"over the limit of {MAX_TRAINING_JOBS:,} training jobs; name fewer of either"
        )
    cluster = plan.config.cluster
    asks_for_gpu = any(gpu_count(arm, cluster) for arm in plan.arms.values())
    if asks_for_gpu and not re.fullmatch(r"[\w.]*", cluster.gpu_model or "", re.ASCII):
        raise LampreyError(
            f"{source}: cluster.gpu_model is {cluster.gpu_model!r}, but Snakemake's Slurm plugin "
            "takes only letters, digits, _ and dots there; leave it out, and name a "
            "gpu_partition that has those GPUs"
        )


def check_dorado(plan: Plan, source: str) -> None:
    """Refuses a run whose models Dorado could not run."""
    config = plan.config
    with errors_at(f"{source}: dorado"):
        if not plan.trains:
            raise LampreyError(
                "it trains a model, and model: trains nothing; leave one of them out"
            )
        if not plan.has_levels:
            raise LampreyError("Dorado scales reads by a level table; leave out levels: none")
        refuse_mask(config.train.mask)
        base = site_base(config.sites.motifs)
        refuse_listed_sites(any(sample.bed or sample.anchors for sample in plan.labelled))
        for name, classes in plan.comparisons.items():
            with errors_at(f"comparison {name}"):
                output_order(list(classes), config.tagging.mod_codes, base)


def check_mod_codes(config: Config, source: str) -> None:
    """Refuses a code that the motifs' base cannot have. Listed sites are left to `check`."""
    bases = site_bases(config.sites.motifs)
    remedy = "check the offset, which counts from 0"
    with errors_at(source):
        refuse_misplaced(config.tagging.mod_codes, bases, "the sites", remedy)


def check_prediction(plan: Plan, source: str) -> None:
    predict = plan.config.predict
    if predict.bed or predict.anchors or predict.all_motif_sites:
        return
    needs_list = any(caller.listed_sites for caller in plan.callers.values())
    lacking = [sample for sample in plan.called if not (sample.bed or sample.anchors)]
    if needs_list and lacking:
        raise LampreyError(
            f"{source}: the model trains on listed sites, and sample {lacking[0].name} has none; "
            "under predict, give bed, anchors or all_motif_sites: true"
        )


def check_design(plan: Plan, source: str) -> None:
    """Refuses contrasts, linkage and families that the called samples cannot give."""
    config = plan.config
    checked_contrasts(config.contrasts, plan.called, config.samples)
    if config.linkage and not plan.predicted:
        raise LampreyError(f"{source}: linkage: no sample is called; add one with an empty label")
    for name in (name for name in config.linkage if name not in plan.callers):
        raise LampreyError(
            f"{source}: linkage: no model named {name} calls the samples; "
            f"use {listing(plan.callers, MOST_LISTED)}"
        )
    if config.families == "none" or not plan.predicted:
        return
    if table := config.family_table:
        with errors_at(f"{source}: families is anticodon, none or a table"):
            require_families_to_fit(sorted(reference_names(plan.called)), table)
    if config.filter.min_mapq:
        warn(
            "ties_dropped",
            "filter.min_mapq drops the reads that align equally well to several references of a "
            "family, which can be most of its reads; leave it out, so that they count",
        )


def check_outdir(plan: Plan, source: str) -> None:
    outdir = plan.config.outdir
    if outdir.is_file():
        raise LampreyError(f"{source}: outdir {outdir} is a file; name a folder")
    inputs = {path: "BAM" for sample in plan.samples for path in (*sample.bam, *sample.moves_bam)}
    if plan.trains and plan.config.filter.write_pod5:
        inputs |= {path: "POD5" for sample in plan.samples for path in sample.pod5}
    for folder, kind in inputs.items():
        if outdir.resolve().is_relative_to(folder.resolve()):
            raise LampreyError(
                f"{source}: outdir lies in the {kind} folder {folder}, where the {kind}s that "
                "lamprey writes would be taken for input; choose another outdir"
            )


def check_references(plan: Plan) -> None:
    """Checks each group of samples whose positions are taken for the same bases."""
    groups = [[sample for sample in plan.called if sample.condition]]
    if plan.config.chunks.anchor == "reference":
        groups.append([sample for sample in plan.samples if sample.is_labelled])
    for bed in {sample.bed for sample in plan.samples if sample.bed}:
        groups.append([sample for sample in plan.samples if sample.bed == bed])
    if plan.config.predict.bed:
        groups.append(plan.called)
    for samples in groups:
        require_one_reference(samples, plan.config.samples)


def check_backgrounds(plan: Plan) -> None:
    sheet, by_name = plan.config.samples, {sample.name: sample for sample in plan.samples}
    for sample in in_sheet_order(s for s in plan.samples if s.background):
        place, pair = f"{sheet}, line {sample.line}", [sample, by_name[sample.background]]
        if sample.name not in plan.predicted:
            raise LampreyError(
                f"{place}: {sample.name} has a background, but is not called; empty its label, "
                "list it under predict.samples, or empty its background"
            )
        require_same_references(sample, pair[1], sheet)
        with errors_at(place):
            traits = _traits({s.name: [s] for s in pair}, _basecallers)
            require_shared(traits, "basecaller", "basecall both with one model", "sample")


def check_origins(plan: Plan) -> None:
    """Refuses classes or conditions that differ in their basecaller, or in having a FASTA."""
    basecallers, remedy = cache(_basecallers), "basecall all with one model"
    by_label: dict[str, list[Sample]] = {}
    for sample in plan.samples:
        by_label.setdefault(sample.label, []).append(sample)
    # A sample with read_labels may hold any class, so only merge can tell.
    is_known = not any(sample.read_labels for sample in plan.samples)
    with errors_at(plan.config.samples):
        for classes in (plan.comparisons | plan.scans).values() if is_known else ():
            members = {c: [s for it in its for s in by_label[it]] for c, its in classes.items()}
            require_shared(_traits(members, basecallers), "basecaller", remedy)
            if plan.trains and plan.config.chunks.anchor == "reference":
                sources = _traits(members, lambda s: {"a FASTA" if s.reference else "no FASTA"})
                require_shared(sources, "reference", "give every sample a FASTA, or none")
        members = {c: [s for s in plan.samples if s.condition == c] for c in plan.conditions}
        require_shared(_traits(members, basecallers), "basecaller", remedy, "condition")


def _traits(
    groups: Mapping[str, Sequence[Sample]], traits_of: Callable[[Sample], set[str]]
) -> list[tuple[str, set[str]]]:
    """Returns each group's traits, less the groups in which some sample's are unknown."""
    found = {name: list(map(traits_of, samples)) for name, samples in groups.items()}
    return [(name, set().union(*traits)) for name, traits in found.items() if all(traits)]


def _basecallers(sample: Sample) -> set[str]:
    if not (heads := [*heads_of(sample), *heads_of(sample, "moves_bam")]):
        return set()
    # It needs numpy, which is slow to import.
    from lamprey.reads.chemistry import basecallers

    header = "\n".join(head.header for head in heads)
    return basecallers(header, [group for head in heads for group in head.read_groups])
