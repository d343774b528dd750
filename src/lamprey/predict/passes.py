"""Runs predict's two passes. The second takes the scored sites in the BAM's order, and writes."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated, Self

from pydantic import Field

from lamprey.common.external_sort import few_runs, merged_blocks
from lamprey.common.messages import log, progress, warnings_so_far
from lamprey.common.outputs import (
    INDEX,
    discard,
    refuse_overwrite,
    scratch_folder,
    whole_file,
    whole_folder,
)
from lamprey.errors import LampreyError
from lamprey.evaluate.validation import load_validation
from lamprey.model.status import STATUSES
from lamprey.model.trained_on import SeenReads
from lamprey.predict.background.correction import corrected, matched_to, open_background
from lamprey.predict.caller import Caller, judge_calls, reads_in_corpora
from lamprey.predict.calls import (
    CALLS_FILE,
    Block,
    ModelCard,
    SampleCalls,
    read_fates_file,
    with_statuses,
)
from lamprey.predict.fractions.baselines import with_baselines
from lamprey.predict.fractions.estimators import (
    FractionEstimator,
    OuterClass,
    estimators_for,
    outer_classes,
)
from lamprey.predict.fractions.scanned_sites import at_scanned_sites
from lamprey.predict.linkage import linked_models
from lamprey.predict.outputs import Outputs, Tables, index_paths
from lamprey.predict.records import RecordCursor, TaggedBam
from lamprey.predict.scoring import Scoring, SiteScorer
from lamprey.reads.files import Alignments
from lamprey.samples.families import require_families_to_fit
from lamprey.samples.paths import find_bams
from lamprey.settings.base import Several, Threads, UserPath
from lamprey.settings.calls import Calling
from lamprey.settings.classes import NONE
from lamprey.settings.flags import POSITIONAL, Command
from lamprey.settings.reads import Barcode, BarcodeTable, CramReference, MovesBams


class OutputWriter(ExitStack):
    """Gives all outputs their names at its exit. After an error, older ones stay as they were."""

    def __init__(self, outputs: Outputs, threads: int) -> None:
        super().__init__()
        self._outputs, self._threads = outputs, threads

    def __enter__(self) -> Self:
        """Opens every output, so that one which cannot be written is found before any long work."""
        with ExitStack() as opening:
            # A stack unwinds backwards, so the BAM's index will get its name after the BAM does.
            self._indexing = opening.enter_context(ExitStack())
            self._partial = self._outputs.mapped(
                lambda path: opening.enter_context(whole_file(path))
            )
            for path in self._partial.paths():
                path.touch()
            self.scratch = opening.enter_context(scratch_folder(self._outputs.paths()[0]))
            self.push(opening.pop_all())
        return self

    def write(
        self,
        sample: SampleCalls,
        callers: Sequence[Caller],
        estimators: Sequence[FractionEstimator],
        bams: Alignments,
    ) -> None:
        """Writes all outputs. `bams` hold the sample's records, which only some outputs need."""
        out, models, threads = self._partial, sample.first.models, self._threads
        source = (bams.bam or sample.first.bams)[0]
        for path, model in zip(out.out_read_fates, models, strict=False):
            _join_listings(sample, model, path)
        for path, model in zip(out.out_fates, models, strict=False):
            sample.fates(model).save(path)
        bam = TaggedBam(bams, out.out_bam, models, threads) if out.out_bam else None
        records = None
        if out.needs_records:
            records = RecordCursor(bams, sample.records, out.copy_tags, self.scratch, threads)
        with Tables(out, sample, callers, estimators, records, self.scratch) as tables:
            for end, blocks in _blocks(sample, callers, self.scratch):
                if bam:
                    bam.copy_until(end, blocks)
                tables.add(end, blocks)
            tables.finish()
        judge_calls(callers, source)
        if bam and (final := self._outputs.out_bam):
            bam.finish(sample.records, final.name)
            self._index(bam, final)
        if out.out_warnings:
            earlier = (text for shard in sample.manifests for text in shard.warnings)
            texts = dict.fromkeys([*earlier, *warnings_so_far()])
            lines = (" ".join(text.splitlines()) + "\n" for text in texts)
            out.out_warnings.write_text("".join(lines), encoding="utf-8")

    def _index(self, bam: TaggedBam, out: Path) -> None:
        if suffix := bam.index_suffix():
            index = out.with_name(out.name + suffix)
            bam.write_index(self._indexing.enter_context(whole_file(index)))
        # An older index would send readers to the wrong places in the new BAM.
        self.push(lambda failure, *_: None if failure else _remove_indexes(out))


def _remove_indexes(bam: Path) -> None:
    for path in index_paths(bam):
        discard(path, INDEX)


def _blocks(
    sample: SampleCalls, callers: Sequence[Caller], scratch: Path
) -> Iterator[tuple[int, list[Block]]]:
    records, count = sample.records, len(callers)
    runs = [
        few_runs(sample.runs(model), count, scratch / f"merged{model}") for model in range(count)
    ]
    with progress("writing records", records) as report:
        for end, sites in merged_blocks(runs):
            yield end, [caller.block(rows) for caller, rows in zip(callers, sites, strict=True)]
            report(min(end, records))


def _join_listings(sample: SampleCalls, model: ModelCard, out: Path) -> None:
    with out.open("wb") as joined:
        for folder in sample.folders:
            with read_fates_file(folder, model.recipe).open("rb") as listing:
                header = listing.readline()
                joined.write(b"" if joined.tell() else header)
                shutil.copyfileobj(listing, joined)


@dataclass(frozen=True)
class SecondPass:
    """Turns a sample's scored sites into calls and estimates."""

    calling: Calling
    in_corpora: Sequence[SeenReads | None]
    outers: Sequence[Sequence[OuterClass]]
    background: SampleCalls | None
    scores: Sequence[Path] = ()
    # The checksums of the models that failed their validation.
    misfits: Collection[str] = ()

    @classmethod
    def of(cls, models: Sequence[ModelCard], calling: Calling, outputs: Outputs) -> Self:
        """Refuses what can be refused before any read is scored."""
        _require_charging_model(outputs, models)
        if outputs.linkage:
            linked_models(models, outputs.linkage)
        return cls(
            calling,
            reads_in_corpora(calling.corpus, models),
            outer_classes(models, calling.within),
            open_background(calling.background, models) if calling.background else None,
        )

    def write(self, sample: SampleCalls, writer: OutputWriter, bams: Alignments) -> None:
        sample.judge_yield((bams.bam or sample.first.bams)[0])
        callers = self._callers(sample)
        estimators = _estimators(sample.first.models, self.outers, self.calling, self.misfits)
        if self.background:
            others = self._callers(matched_to(sample, self.background))
            scratch = (writer.scratch / f"sums{number}" for number in range(len(callers)))
            estimators = list(map(corrected, estimators, callers, others, scratch))
        estimators = at_scanned_sites(estimators, sample.first.references)
        writer.write(sample, callers, estimators, bams)

    def _callers(self, sample: SampleCalls) -> list[Caller]:
        threshold, scores = self.calling.threshold, self.scores
        return [
            Caller(sample, number, threshold, reads, scores[number] if scores else None)
            for number, reads in enumerate(self.in_corpora)
        ]


class PredictCommand(Command):
    """
    lamprey predict --model model.onnx --pod5 run/ --bam aligned.bam \\
        --out-bam calls.bam --out-table calls.tsv.gz --out-summary summary.tsv
    """

    scoring: Scoring
    calling: Calling
    outputs: Outputs
    out_calls: UserPath | None = Field(None, description="A folder of calls for `lamprey gather`.")
    shard: bool = Field(False, description="One shard of a sample: gather judges the joint yield.")
    threads: Threads = 0

    def run(self) -> None:
        if self.out_calls:
            _score_only(self, self.out_calls)
        elif self.shard:
            raise LampreyError("a shard's calls go to lamprey gather; give --out-calls")
        else:
            predict(self.scoring, self.calling, self.outputs, self.threads)


def _score_only(options: PredictCommand, out: Path) -> None:
    if options.outputs != Outputs() or options.calling != Calling():
        raise LampreyError(
            "--out-calls stops before any call is made; "
            "give the other outputs, --threshold and --corpus to lamprey gather"
        )
    refuse_overwrite([out], options.scoring.inputs())
    scorer = SiteScorer(options.scoring)
    with whole_folder(out, CALLS_FILE) as folder:
        calls = scorer.write(folder, options.threads, lists_fates=True)
        if options.shard:
            log.info("%s", calls.fates(scorer.cards[0]).yield_line())
        else:
            calls.judge_yield(calls.first.bams[0])


def predict(scoring: Scoring, calling: Calling, outputs: Outputs, threads: int) -> None:
    outputs.check(len(scoring.model), [*scoring.inputs(), *calling.inputs])
    scorer = SiteScorer(scoring)
    second = SecondPass.of(scorer.cards, calling, outputs)
    with OutputWriter(outputs, threads) as writer:
        lists_fates = bool(outputs.out_read_fates or outputs.out_charging)
        sample = scorer.write(writer.scratch, threads, lists_fates)
        _check_families(outputs, sample)
        second.write(sample, writer, scorer.alignments)


def _check_families(outputs: Outputs, sample: SampleCalls) -> None:
    if outputs.out_families and outputs.family_table:
        require_families_to_fit(sample.first.references, outputs.family_table)


class GatherCommand(Command):
    """
    lamprey gather calls/0 calls/1 --bam aligned.bam \\
        --out-bam calls.bam --out-table calls.tsv.gz --out-summary summary.tsv
    """

    calls: Annotated[Several[UserPath], POSITIONAL] = Field(
        description="The --out-calls folder of each of the sample's shards."
    )
    bam: Several[UserPath] = Field(
        (), description="For --out-bam: the BAMs that were sharded, in the same order."
    )
    reference: CramReference = None
    barcode: Barcode = ()
    barcode_table: BarcodeTable = None
    moves_bam: MovesBams = ()
    skip_bad_files: bool = Field(False, description="Go on without BAMs that do not open.")
    calling: Calling
    scores: Several[UserPath] = Field(
        (), description="For the workflow: each model's scores.parquet, to count training reads by."
    )
    validation: Several[UserPath] = Field(
        (),
        description="Outputs of `lamprey validate`. A model that failed gives no estimate.",
    )
    shared_families: bool = Field(
        False, description="For the workflow: the table of families also names other FASTAs."
    )
    outputs: Outputs
    threads: Threads = 0

    def run(self) -> None:
        outputs, calling, bams = self.outputs, self.calling, self._alignments()
        sample = with_statuses(SampleCalls.open(self.calls))
        models = sample.first.models
        if len(self.scores) not in (0, len(models)):
            raise LampreyError("--scores takes one file for each model, in the models' order")
        outputs.check(len(models), [*self.calls, *calling.inputs, *self.scores])
        if not self.shared_families:
            _check_families(outputs, sample)
        validations = map(load_validation, self.validation)
        misfits = {validation.model_sha256 for validation in validations if validation.is_misfit}
        second = SecondPass.of(models, calling, outputs)
        with OutputWriter(outputs, self.threads) as writer:
            replace(second, scores=self.scores, misfits=misfits).write(sample, writer, bams)

    def _alignments(self) -> Alignments:
        outputs, reference, table = self.outputs, self.reference, self.barcode_table
        if outputs.out_bam and not self.bam:
            raise LampreyError("--out-bam copies the sample's records; name their files with --bam")
        if outputs.needs_records and not self.bam:
            raise LampreyError("--out-charging and --copy-tags read records; name them with --bam")
        found = find_bams([*self.bam, *self.moves_bam])
        refuse_overwrite(outputs.paths(), [*found, reference, table])
        named = Alignments(self.bam, self.moves_bam, reference, self.barcode, table)
        return named.opened(Path(gettempdir()), self.skip_bad_files)[0]


def _estimators(
    models: Sequence[ModelCard],
    outers: Sequence[Sequence[OuterClass]],
    calling: Calling,
    misfits: Collection[str],
) -> list[FractionEstimator]:
    """Returns the models' estimators, with any worse status that follows from how each is used."""
    cards = []
    for model, around in zip(models, outers, strict=True):
        statuses = [model.status or "ok"]
        if model.sha256 in misfits:
            statuses.append("misfit")
        if model.part_of and not around and calling.within != (NONE,):
            statuses.append("unrestricted")
        cards.append(model.model_copy(update={"status": min(statuses, key=STATUSES.index)}))
    return with_baselines(estimators_for(cards, outers))


def _require_charging_model(outputs: Outputs, models: Sequence[ModelCard]) -> None:
    if outputs.out_charging and not any(model.tagging.uncharged_class for model in models):
        raise LampreyError(
            "--out-charging needs a model that knows its uncharged class; "
            "train one with the preset trna_charging, or with tagging.uncharged_class"
        )
