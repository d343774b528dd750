"""Both passes in one process, or the second alone. Mistakes in the flags are found first."""

from collections.abc import Sequence
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.predict.caller import callers_for
from lamprey.predict.calls import SampleCalls
from lamprey.predict.publishing import Publisher
from lamprey.predict.scoring import Scorer
from lamprey.predict.settings import Calling, Outputs, Scoring


def predict(scoring: Scoring, calling: Calling, outputs: Outputs, threads: int) -> None:
    outputs.check(len(scoring.model), [*scoring.inputs(), *calling.corpus])
    scorer = Scorer(scoring)
    callers = callers_for(scorer.cards, calling)
    with Publisher(outputs, threads) as publisher:
        sample = scorer.write(publisher.scratch, threads, bool(outputs.out_read_fates))
        publisher.publish(sample, callers, sample.first.bams)


def gather(
    folders: Sequence[Path], bams: Sequence[Path], calling: Calling, outputs: Outputs, threads: int
) -> None:
    if outputs.out_bam and not bams:
        raise LampreyError("--out-bam copies the sample's records; name their files with --bam")
    sample = SampleCalls.open(folders)
    outputs.check(len(sample.first.models), [*folders, *bams, *calling.corpus])
    callers = callers_for(sample.first.models, calling)
    with Publisher(outputs, threads) as publisher:
        publisher.publish(sample, callers, bams)
