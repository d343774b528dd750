"""Describes a corpus, a trained arm or a model as text."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from lamprey.arms.trained import CONFIG_FILE, HISTORY_FILE, ArmConfig, History
from lamprey.common.messages import counted, listing
from lamprey.corpus.fates import Fates
from lamprey.corpus.manifest import MANIFEST_FILE
from lamprey.corpus.store import TensorCorpus, describe_unmapped, open_corpus
from lamprey.corpus.table import count_chunks
from lamprey.errors import LampreyError
from lamprey.model.metadata import Input, ModelMetadata
from lamprey.report import facts
from lamprey.report.facts import Facts
from lamprey.settings.base import UserPath
from lamprey.settings.flags import POSITIONAL, Command, to_flags
from lamprey.settings.split import SPLITS

MODEL_FILE = "model.onnx"


class InspectCommand(Command):
    """lamprey inspect results/models/all/model.onnx"""

    path: Annotated[UserPath, POSITIONAL] = Field(
        description="A corpus folder, leech's .npz, a trained arm's folder, or a model's .onnx."
    )

    def run(self) -> None:
        print(describe(self.path))


def describe(path: Path) -> str:
    if not path.exists():
        raise LampreyError(f"{path}: not found; check the path")
    if path.name in (MANIFEST_FILE, CONFIG_FILE):
        path = path.parent
    if (path / MODEL_FILE).is_file():
        path = path / MODEL_FILE
    if path.suffix == ".npz" or (path / MANIFEST_FILE).exists() or (path / "all.npz").exists():
        return _corpus(open_corpus(path))
    if (path / CONFIG_FILE).exists():
        return _arm(path)
    if (path / HISTORY_FILE).exists() and (why := History.load(path / HISTORY_FILE).passed_over):
        return _aligned({"arm": str(path), "not trained": why})
    if path.is_file() and path.suffix in (".onnx", ".json"):
        return _model(path)
    raise LampreyError(
        f"{path}: not a corpus, a trained arm or a model; give a path such as results/corpus or "
        "results/models/all/model.onnx, or try POD5 and BAM files with lamprey check"
    )


def _corpus(corpus: TensorCorpus) -> str:
    manifest = corpus.manifest
    reads = len(np.unique(corpus.table.numbers("parent_key")))
    references = count_chunks(corpus.table, "reference").most_common()
    shown = {
        "corpus": str(corpus),
        "size": f"{counted(len(corpus), 'chunk')} of {counted(reads, 'read')}",
        **facts.origin_facts(manifest.origin, corpus.spec),
        "sites": facts.sites_text(manifest),
        "references": listing(name for (name,), _ in references if name) or "none",
        **facts.spec_facts(corpus.spec),
        "maps": _maps(corpus),
        "split": facts.split_text(manifest),
        "digest": corpus.digest,
    }
    yields = [
        f"{source.sample}: {Fates.total([source]).yield_line()}" for source in manifest.sources
    ]
    warnings = [f"warning: {warning}" for warning in manifest.warnings]
    blocks = [_aligned(shown), _samples(corpus), "\n".join(yields), "\n".join(warnings)]
    return "\n\n".join(filter(None, blocks))


def _maps(corpus: TensorCorpus) -> str:
    if corpus.mapped_count == len(corpus):
        return "every chunk has one, so networks use signal_kmer"
    if not corpus.mapped_count:
        return "none, so networks use base_onehot"
    return f"damaged: {describe_unmapped(corpus.mapped_count, len(corpus))}; prepare again"


def _samples(corpus: TensorCorpus) -> str:
    splits = SPLITS if "split" in corpus.table.columns else ()
    groups: dict[tuple[str, ...], Counter[str]] = {}
    columns = ["sample", "label", *(["split"] if splits else [])]
    for (sample, label, *split), count in count_chunks(corpus.table, *columns).items():
        groups.setdefault((sample, label or "-"), Counter())["".join(split)] += count
    rows = [
        [*names, *(f"{count:,}" for count in (counts.total(), *(counts[s] for s in splits)))]
        for names, counts in sorted(groups.items())
    ]
    return _table([["sample", "label", "chunks", *splits], *rows]) if rows else ""


def _arm(folder: Path) -> str:
    config, history = ArmConfig.load(folder / CONFIG_FILE), History.load(folder / HISTORY_FILE)
    chunks = dict(zip(config.classes, config.training_chunks, strict=True))
    shown = {
        "trained arm": str(folder),
        "model": f"{config.arm.model}: {config.arm.info.meaning}",
        "classes": facts.classes_text(config.classes),
        "sees": facts.view_text(config.view),
        "flags": " ".join(to_flags(config.arm)) or "none; all are at their defaults",
        "trained on": f"{facts.by_name(chunks, ',')} chunks",
        **_training(history),
        "seed": str(config.seed),
        **facts.origin_facts(config.origin, config.spec),
        "sites": facts.sites_text(config),
        **facts.spec_facts(config.spec),
        "corpus digest": config.corpus_digest,
    }
    return _aligned(shown)


def _training(history: History) -> Facts:
    resumed = ", resumed from a checkpoint" if history.resumed else ""
    last = max((epoch.epoch for epoch in history.epochs), default=0)
    shown = {"training": f"kept step {history.kept_epoch} of {last}, on {history.device}{resumed}"}
    if kept := next((epoch for epoch in history.epochs if epoch.epoch == history.kept_epoch), None):
        shown["validation"] = f"AUROC {kept.val_auroc:.3f}, log loss {kept.val_log_loss:.3f}"
    return shown


def _model(path: Path) -> str:
    # onnxruntime is slow to import, and only a model needs it.
    from lamprey.model.runtime import read_metadata

    metadata = ModelMetadata.load(path) if path.suffix == ".json" else read_metadata(path)
    shown = {
        "model": f"{metadata.name} ({path})",
        "made by": metadata.made_by,
        "classes": facts.classes_text(metadata.labels),
        **_verdict_facts(metadata),
        "test scores": facts.by_name(dict(metadata.test_metrics), ".3f"),
        "prior": facts.by_name(dict(zip(metadata.classes, metadata.prior, strict=True)), ".3g"),
        "calls": _calls(metadata),
        **_familiar_facts(metadata),
        "BAM tags": _tags(metadata),
        **facts.origin_facts(metadata.origin, metadata.spec),
        "sites": facts.sites_text(metadata),
        **facts.spec_facts(metadata.spec),
        "corpus digest": metadata.corpus_digest,
        **({"same calls as": f"sha256 {source}"} if (source := metadata.exported_sha256) else {}),
        "output": f"{metadata.output}: float32 (batch, {len(metadata.classes)})",
    }
    members = [
        {
            "arm": f"{member.arm} ({member.model})",
            "sees": facts.view_text(member.view),
            **{f"input {tensor.name}": _type_text(tensor) for tensor in member.inputs},
        }
        for member in metadata.members
    ]
    blocks = [_aligned(shown), *map(_aligned, members)]
    if (verdict := metadata.verdict) and not verdict.is_usable:
        blocks.append("\n".join([f"warning: {verdict.headline}", *verdict.reasons]))
    return "\n\n".join(blocks)


def _familiar_facts(metadata: ModelMetadata) -> Facts:
    shown = {}
    if familiar := metadata.familiar:
        contexts = familiar.contexts.split()
        span = "bases −{} to +{}".format(*familiar.flanks)
        shown["familiar with"] = f"{listing(contexts, 4)} at {span}"
    if baseline := metadata.baseline:
        trnas = counted(len(baseline.trnas), "tRNA")
        shown["baselines"] = f"{trnas}, from the reads labelled {baseline.label}"
    if anew := metadata.recalibration:
        crossed = f"; it was {anew.across_chemistries}" if anew.across_chemistries else ""
        shown["recalibrated on"] = f"{anew.reads.count:,} reads of {listing(anew.samples)}{crossed}"
    return shown


def _verdict_facts(metadata: ModelMetadata) -> Facts:
    verdict, seen = metadata.verdict, metadata.seen
    shown = {"verdict": verdict.in_brief() if verdict else "not recorded"}
    if verdict and verdict.control_auroc is not None:
        shown["control AUROC"] = f"{verdict.control_auroc:.3f}"
    if seen:
        shown["trained on"] = f"{seen}; reads: {facts.by_name(seen.reads, ',')}"
        for kind in ("samples", "runs", "references", "contexts"):
            shown[kind] = getattr(seen, kind).describe()
    return shown


def _type_text(tensor: Input) -> str:
    return f"{tensor.dtype} (batch, {', '.join(map(str, tensor.shape))})"


def _calls(metadata: ModelMetadata) -> str:
    if not any(metadata.thresholds):
        return "the likeliest class, at every site"
    return ", ".join(
        f"{name} never" if threshold > 1 else f"{name} from probability {threshold:.3f}"
        for name, threshold in zip(metadata.classes, metadata.thresholds, strict=True)
    )


def _tags(metadata: ModelMetadata) -> str:
    tagging = metadata.tagging
    tags = [f"MM and ML code {code} for {name}" for name, code in tagging.mod_codes.items()]
    if tagging.uncharged_class:
        tags.append(f"cl, the probability of any class but {tagging.uncharged_class}")
    return "; ".join(tags) or "each read's call and probabilities"


def _aligned(shown: Facts) -> str:
    width = max(map(len, shown)) + 2
    return "\n".join(f"{name + ':':<{width}}{value}" for name, value in shown.items())


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Aligns rows that hold two names and then numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < 2 else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
