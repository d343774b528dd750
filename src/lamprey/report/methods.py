"""A methods paragraph for a paper, from a run's own records."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from lamprey.common.messages import counted
from lamprey.corpus.manifest import Manifest
from lamprey.evaluate.verdict import auroc_text
from lamprey.model.metadata import ModelMetadata
from lamprey.report import facts
from lamprey.report.results import Comparison, Results, Section
from lamprey.settings.chunks import ChunkSpec
from lamprey.settings.training import MODELS

# Beyond so many models, the paragraph gives their range.
MOST_DESCRIBED = 3


def paragraph(results: Results, sections: Sequence[Section]) -> str:
    """Names classes and models, but no sample and no path."""
    methods = {section.anchor: section.methods for section in sections}
    sentences = [*_software(results), *_reads(results), methods.pop("scan", "")]
    if results.manifest:
        sentences += _training(results, results.manifest)
    for metadata in (model.metadata for model in results.predictions if model.metadata):
        sentences += _given_model(metadata)
    for name, scored in results.scored_validations.items():
        reads = counted(scored.reads, "labelled read")
        sentences.append(f"On {reads}, model {name} had an AUROC of {auroc_text(scored)}.")
    # The fractions come before all that is made of them.
    sentences += [methods.pop("predictions", ""), *methods.values()]
    return " ".join(dict.fromkeys(filter(None, sentences)))


def _and(words: Iterable[str]) -> str:
    *most, last = dict.fromkeys(words)
    return f"{', '.join(most)} and {last}" if most else last


def _software(results: Results) -> Iterator[str]:
    versions = dict(results.record.versions)
    lamprey = f"lamprey {versions.pop('lamprey', '')}".strip()
    others = ", ".join(f"{name} {version}" for name, version in versions.items())
    seed = results.record.seed
    yield f"Raw nanopore signal was analysed with {lamprey} ({others}; random seed {seed})."


def _reads(results: Results) -> Iterator[str]:
    checks = results.checks.values()
    kits = [kit.upper() for check in checks for kit in check.kits]
    basecallers = [name for check in checks for name in check.basecallers]
    text = f"The reads, of {counted(len(checks), 'sample')}, were "
    if results.record.config.get("simulate"):
        yield f"{text}simulated."
    elif checks:
        text += _and(str(check.chemistry) for check in checks)
        text += f", sequenced with {_and(kits)}" if kits else ""
        yield text + (f" and basecalled with {_and(basecallers)}." if basecallers else ".")
    kept = results.record.config.get("filter") or {}
    if kept.get("min_mapq"):
        yield f"Alignments with a mapping quality under {kept['min_mapq']} were left out."


def _chunks(spec: ChunkSpec, sites: str) -> str:
    where = "reference" if spec.anchor == "reference" else "basecall"
    return (
        f"Sites were taken from the {where}: {sites}. At each, {sum(spec.window)} measurements of "
        "signal were cut, with features of up to {} bases before and {} after it.".format(
            *spec.feature_bases
        )
    )


def _training(results: Results, manifest: Manifest) -> Iterator[str]:
    yield _chunks(manifest.spec, facts.sites_text(manifest))
    if results.levels and manifest.spec.normalisation == "levels":
        is_learned = results.record.config.get("levels", "auto") == "auto"
        origin = "learned from the labelled reads" if is_learned else "given beforehand"
        yield f"Signal was scaled to a table of {results.levels.table.k}-mer levels {origin}."
    else:
        yield f"Signal was normalised by {manifest.spec.normalisation}."
    comparisons = list(results.comparisons.values())
    tried = _and(_name(arm.model) for each in comparisons for arm in each.selection.candidates)
    chunks = counted(sum(source.chunks for source in manifest.sources), "labelled site")
    yield f"Classifiers ({tried}) were fitted to {chunks} of single reads{_split(manifest)}."
    for check in (each.metrics.trna_check for each in comparisons if each.metrics.trna_check):
        yield (
            f"Each tRNA's mean signal in the reads labelled {check.label} was subtracted, and "
            "error rates were taken on tRNAs that did not carry the class in training."
        )
    if len(comparisons) <= MOST_DESCRIBED:
        for each in comparisons:
            yield _trained_model(each)
            yield from _limits(each, manifest.spec)
        return
    aurocs = sorted(each.metrics.auroc for each in comparisons)
    words = Counter(each.verdict.word for each in comparisons).most_common()
    yield (
        f"The {len(comparisons)} models had held-out AUROCs of {aurocs[0]:.2f} to {aurocs[-1]:.2f}"
        f" (verdicts: {', '.join(f'{count} {word}' for word, count in words)})."
    )


def _name(model: str) -> str:
    return MODELS[model].meaning if model in MODELS else model


def _split(manifest: Manifest) -> str:
    by = "run" if manifest.leaves_runs_out or not manifest.split else manifest.split.by
    unit = {"run": "whole sequencing runs", "auto": "reads"}.get(by, f"{by}s")
    if manifest.is_pooled:
        return f", and scored by {manifest.cv_folds}-fold cross-validation over {unit}"
    return f"; some {unit} were held out to choose, calibrate and test them"


def _trained_model(comparison: Comparison) -> str:
    metrics, control = comparison.metrics, comparison.control
    chosen = _and(_name(arm.model) for arm in metrics.arms if arm.weight)
    classes = list(metrics.classes)
    told = _and(classes) if len(classes) <= 4 else f"{len(classes)} classes"
    scaling = "Platt" if comparison.calibration.method == "platt" else "temperature"
    at_control = "was not checked at control sites"
    if control:
        at_control = f"a model of control sites on the same molecules had {auroc_text(control)}"
    return (
        f"The model {comparison.name} ({chosen}, with {scaling} scaling) told {told} apart with an "
        f"AUROC of {auroc_text(metrics)} on {counted(metrics.reads, 'held-out read')}, and "
        f"{at_control} (verdict: {comparison.verdict.word})."
    )


def _limits(comparison: Comparison, spec: ChunkSpec) -> Iterator[str]:
    """Yields what a reader needs to weigh the model's score."""
    name, metrics = comparison.name, comparison.metrics
    seen = metrics.importance.positions
    if seen and (bases := (-min(seen), max(seen))) != spec.feature_bases:
        yield "The model {} saw the features of only {} bases before and {} after.".format(
            name, *bases
        )
    if comparison.verdict.by_sequence:
        alone = metrics.sequence_alone_auroc
        yield f"The sequence alone told the classes of {name} apart with an AUROC of {alone:.2f}."


def _given_model(metadata: ModelMetadata) -> Iterator[str]:
    members = _and(_name(member.model) for member in metadata.members)
    verdict = f"; verdict: {metadata.verdict.word}" if metadata.verdict else ""
    callers = metadata.origin.basecallers
    origin = f" from reads basecalled with {_and(callers)}" if callers else ""
    yield (
        f"Reads were called with the existing model {metadata.name} ({members}; made by "
        f"{metadata.made_by}{origin}; test AUROC {metadata.test_metrics.auroc:.2f}{verdict})."
    )
    yield _chunks(metadata.spec, facts.sites_text(metadata))
