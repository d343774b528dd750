"""Both passes in one process, or the second alone. Mistakes in the flags are found first."""

from collections.abc import Sequence
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.predict.caller import callers_for
from lamprey.predict.calls import ModelCard, SampleCalls
from lamprey.predict.publishing import Publisher
from lamprey.predict.scoring import SiteScorer
from lamprey.predict.settings import Outputs, Scoring
from lamprey.predict.votes import votings_for
from lamprey.reads.alignments import Alignments
from lamprey.settings.calls import Calling


def predict(scoring: Scoring, calling: Calling, outputs: Outputs, threads: int) -> None:
    outputs.check(len(scoring.model), [*scoring.inputs(), *calling.corpus])
    scorer = SiteScorer(scoring)
    _require_charging_model(outputs, scorer.cards)
    callers = callers_for(scorer.cards, calling)
    votings = votings_for(scorer.cards, calling.within)
    with Publisher(outputs, threads) as publisher:
        lists_fates = bool(outputs.out_read_fates or outputs.out_charging)
        sample = scorer.write(publisher.scratch, threads, lists_fates)
        publisher.publish(sample, callers, votings, scorer.alignments)


def gather(
    folders: Sequence[Path], bams: Alignments, calling: Calling, outputs: Outputs, threads: int
) -> None:
    if outputs.out_bam and not bams.bam:
        raise LampreyError("--out-bam copies the sample's records; name their files with --bam")
    if outputs.needs_records and not bams.bam:
        raise LampreyError("--out-charging and --copy-tags read the records; name them with --bam")
    sample = SampleCalls.open(folders)
    _require_charging_model(outputs, sample.first.models)
    outputs.check(len(sample.first.models), [*folders, *bams.bam, *calling.corpus])
    callers = callers_for(sample.first.models, calling)
    votings = votings_for(sample.first.models, calling.within)
    with Publisher(outputs, threads) as publisher:
        publisher.publish(sample, callers, votings, bams)


def _require_charging_model(outputs: Outputs, models: Sequence[ModelCard]) -> None:
    if outputs.out_charging and not any(model.tagging.uncharged_class for model in models):
        raise LampreyError(
            "--out-charging needs a model that knows its uncharged class; "
            "train one with the preset trna_charging, or with tagging.uncharged_class"
        )
