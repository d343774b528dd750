"""Assembles a results folder from made-up records, without training anything."""

import csv
import shutil

import numpy as np
import pyarrow as pa

from lamprey.arms.trained import Calibration, Candidate, Epoch, History, Selection
from lamprey.common.columns import coded_text, numbers, texts
from lamprey.control.scores import ControlScores
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.fates import GROUP, Fates
from lamprey.corpus.manifest import Chemistry, Manifest, PreparedSample
from lamprey.corpus.store import ChunkWriter, TableWriter
from lamprey.corpus.table import SPLIT_SCHEMA
from lamprey.evaluate.metrics import ArmResult, ClassResult, Group, Importance, Metrics
from lamprey.model.verdict import VerdictFile
from lamprey.pipeline.record import RunRecord, SampleEntry
from lamprey.reads.check import Check
from lamprey.samples.names import folder_name, name_of
from lamprey.settings.chunks import ChunkSettings
from lamprey.settings.classes import one_class_a_label
from lamprey.settings.split import SPLITS, StoredSplit
from lamprey.stats.scoring import Scores

SPEC = ChunkSettings(
    window=(20, 20), feature_bases=(5, 5), channels=("dwell", "level_mean")
).resolve("rna", None)
AMINO_ACIDS = (
    *("Ala", "Arg", "Asn", "Asp", "Cys", "Gln", "Glu", "Gly", "His", "Ile"),
    *("Leu", "Lys", "Met", "Phe", "Pro", "Ser", "Thr", "Trp", "Tyr", "Val"),
)
SUMMARY_COLUMNS = (
    *("reference", "position", "strand", "class", "coverage", "no_calls", "calls"),
    *("fraction", "fraction_low", "fraction_high", "trained_on"),
)


def fates(chunks):
    counts = dict.fromkeys(GROUP, 0) | {"extracted": chunks, "no_site": 7, "unmapped": 3}
    return Fates(records=chunks + 10, chunks=chunks, fates=counts)


def write_corpus(folder, counts, spec=SPEC, warnings=()):
    """A corpus without maps. Label i has signal i, features i + 1, and noise of SD 0.1 on both."""
    folder.mkdir(parents=True)
    random, labels = np.random.default_rng(1), list(counts)
    codes = np.repeat(np.arange(len(counts)), list(counts.values()))
    rows, means = np.arange(len(codes)), codes[:, None, None]
    signal = random.normal(means, 0.1, (len(rows), *spec.signal_shape))
    features = random.normal(means + 1, 0.1, (len(rows), *spec.feature_shape))
    arrays = dict(Chunks.empty(spec).arrays()) | {
        "signal": signal.astype(np.float16),
        "features": features.astype(np.float32),
        "kmer": np.tile(np.arange(11, dtype=np.uint8) % 4, (len(rows), 1)),
        "focus": np.zeros((len(rows), 2), np.uint32),
    }
    with ChunkWriter(folder, spec) as writer:
        writer.append(Chunks(**arrays).without_maps())
    label, key = coded_text(codes, labels), numbers(rows.astype(np.uint64))
    columns = dict.fromkeys(("sample", "label", "run"), label) | {
        "read_id": texts([str(row) for row in rows]),
        "read_key": key,
        "parent_key": key,
        "reference": coded_text(0 * rows, ["tRNA"]),
        "position": numbers(0 * rows),
        "strand": coded_text(0 * rows, ["+"]),
        "split": coded_text(rows % 3, SPLITS),
        "fold": numbers((0 * rows).astype(np.int8)),
    }
    with TableWriter(folder, SPLIT_SCHEMA) as writer:
        writer.append(pa.table(columns, schema=SPLIT_SCHEMA))
    sources = [
        PreparedSample(sample=name, label=name, **dict(fates(n))) for name, n in counts.items()
    ]
    settings = {"motifs": [("CCAGGC", 2)], "split": StoredSplit(), "seed": 1}
    Manifest(spec=spec, sources=sources, warnings=warnings, **settings).save(folder / "corpus.json")


def metrics(auroc, margin=0.02, classes=None, each=100, **changes):
    """Test results with this AUROC and interval, and `each` chunks of each class."""
    classes = classes or one_class_a_label(["a", "b"])
    size, steps = len(classes), np.linspace(0, 1, 40)
    wrong = round(each * (1 - auroc))
    confusion = (each - wrong) * np.eye(size, dtype=int) + wrong * np.roll(np.eye(size), 1, axis=1)

    def result(class_auroc):
        return ClassResult(
            chunks=each,
            auroc=class_auroc,
            roc=tuple(zip(steps, steps ** ((1 - class_auroc) / class_auroc), strict=True)),
            precision_recall=tuple(zip(steps, 1 - (1 - class_auroc) * steps**4, strict=True)),
            reliability=((0.1, 0.12), (0.5, 0.45), (0.9, 0.92)),
        )

    groups = [
        Group(name=label, chunks=each, accuracy=auroc, no_call_share=0, auroc=None)
        for labels in classes.values()
        for label in labels
    ]
    fields = dict.fromkeys(Scores.model_fields, auroc) | {
        "comparison": "made up",
        "classes": classes,
        "chunks": each * size,
        "reads": each * size,
        "intervals": dict.fromkeys(Scores.model_fields, (auroc - margin, min(auroc + margin, 1))),
        "confusion": confusion.tolist(),
        "no_calls": [0] * size,
        "by_class": {name: result(auroc - i / 200) for i, name in enumerate(classes)},
        **dict.fromkeys(("by_sample", "by_run", "by_reference"), groups),
        "arms": [ArmResult(**arm, test_auroc=auroc - 0.01) for arm in _arms(auroc)],
        "importance": Importance(
            channels={"dwell": 0.2, "level_mean": 0.4, "signal": -0.01},
            positions={offset: 0.3 / (1 + offset**2) for offset in range(-5, 6)},
        ),
        "sequence_alone_auroc": 0.5,
        "warnings": (),
    }
    return Metrics(**fields | changes)


def _arms(auroc):
    return [
        {"name": name, "model": name, "weight": weight, "val_auroc": auroc, "val_log_loss": loss}
        for name, weight, loss in (("trees", 1.0, 0.2), ("cnn", 0.0, 0.3))
    ]


def write_comparison(folder, scores, calibration_warnings=()):
    scores = scores.model_copy(update={"comparison": name_of(folder.name)})
    scores.save(folder / "metrics.json")
    arms = [Candidate(**arm, folder=f"arms/{arm['name']}") for arm in _arms(scores.auroc)]
    selection = Selection(candidates=arms, val_reads=100, reason="It is the best.")
    selection.save(folder / "selection.json")
    zeros = [0.0] * len(scores.classes)
    Calibration(
        method="platt",
        temperature=1,
        bias=zeros,
        prior=[1 / len(zeros)] * len(zeros),
        thresholds=zeros,
        warnings=calibration_warnings,
    ).save(folder / "calibration.json")
    fixed = {"val_auroc": 0.9, "val_balanced_accuracy": 0.8}
    epochs = [
        Epoch(epoch=i, train_loss=1 / i, val_log_loss=0.2 + 1 / i, **fixed) for i in (1, 2, 3)
    ]
    for arm in arms:
        History(epochs=epochs, kept_epoch=3, device="cpu").save(
            folder / arm.folder / "history.json"
        )


def write_summary(path, classes, positions):
    """`positions` holds each one's reference, calls by class, no-calls and sites trained on."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(SUMMARY_COLUMNS)
        for reference, calls, no_calls, trained_on in positions:
            for name, count in zip(classes, calls, strict=True):
                shares = [count / sum(calls) if any(calls) else ""] * 3
                counts = sum(calls) + no_calls, no_calls, count
                writer.writerow([reference, 74, "+", name, *counts, *shares, trained_on])


def write_results(folder, scores, controls=None, predicted=(), positions=None, spec=SPEC):
    """`scores` and `controls` map comparisons to metrics. Each label is also a sample."""
    labels = sorted(
        {name for scored in scores.values() for c in scored.classes.values() for name in c}
    )
    write_corpus(folder / "corpus", dict.fromkeys(labels, 30), spec)
    if controls:
        shutil.copytree(folder / "corpus", folder / "control/corpus")
    for name, scored in scores.items():
        write_comparison(folder / "models" / folder_name(name), scored)
        if controls:
            controls[name].save(folder / "control/models" / folder_name(name) / "metrics.json")
    for sample in (*labels, *predicted):
        check().save(folder / "checks" / f"{folder_name(sample)}.json")
    model, scored = next(iter(scores.items()))
    for sample in predicted:
        stem = folder / "predictions" / folder_name(sample) / folder_name(model)
        fates(50).save(stem.with_name(f"{stem.name}.fates.json"))
        stem.with_name("warnings.txt").touch()
        made_up = [(f"tRNA-{i}", range(i, i + len(scored.classes)), 2, 0) for i in range(5)]
        write_summary(
            stem.with_name(f"{stem.name}.summary.tsv"), scored.classes, positions or made_up
        )
    record(
        samples=[SampleEntry(name=n, label=n, in_corpus=True, predicted=False) for n in labels]
        + [SampleEntry(name=n, label="", in_corpus=False, predicted=True) for n in predicted],
        comparisons={name: scored.classes for name, scored in scores.items()},
        control_sites="GTTCGA offset 2" if controls else None,
        models={model: f"models/{folder_name(model)}/model.onnx"} if predicted else {},
    ).save(folder / "run.json")
    return folder


def write_verdict(folder):
    verdict = ControlScores().verdict_on(metrics(0.98), on_reference=True)
    VerdictFile(**dict(verdict), comparison=folder.name).save(folder / "verdict.json")


def check(warnings=()):
    return Check(
        chemistry=Chemistry(molecule="rna", pore="rna004", sample_rate=4000),
        kits=["SQK-RNA004"],
        basecallers=[],
        **dict.fromkeys(("pod5_files", "pod5_reads", "records"), 40),
        **dict.fromkeys(("id_overlap", "expected_yield", "sequence_fit", "table_fit"), 0.8),
        warnings=warnings,
    )


def record(**fields):
    fixed = {"started": "2026-01-02T03:04:05", "command": "snakemake --cores 2", "seed": 1}
    return RunRecord(**fixed, config={"seed": 1}, versions={"numpy": "2.1"}, inputs=[], **fields)
