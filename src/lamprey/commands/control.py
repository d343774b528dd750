import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from lamprey.common.outputs import refuse_overwrite, remove, whole_folder
from lamprey.common.progress import collected_warnings, log
from lamprey.common.words import counted
from lamprey.corpus.control_corpus import SITES_FILE, store_controls, write_sites
from lamprey.corpus.split import Splitting
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.evaluation.control_scores import CONTROL_SCORES_FILE, ControlScores
from lamprey.pipeline.barcodes import by_barcode
from lamprey.pipeline.record import RunRecord
from lamprey.pipeline.sheet import read_sheet
from lamprey.reads.control_sites import ControlCutter, SampleReads, control_distance
from lamprey.settings.base import Settings, Threads, UserPath
from lamprey.settings.classes import Classes, one_class_a_label
from lamprey.settings.flags import POSITIONAL
from lamprey.settings.reads import Demuxed, ReferencePath, SkipBadFiles
from lamprey.settings.split import Pins
from lamprey.settings.training import Arm, Sampling
from lamprey.settings.view import ViewSettings
from lamprey.training.control import QuickArm

EXAMPLE = "lamprey control corpus --samples samples.tsv --reference ref.fa --out control"


class Options(Settings):
    corpus: Annotated[UserPath, POSITIONAL] = Field(description="The output of `lamprey merge`.")
    samples: UserPath = Field(description="The sample sheet, which names the corpus's samples.")
    reference: ReferencePath = None
    skip_bad_files: SkipBadFiles = False
    comparisons_of: UserPath | None = Field(
        None, description="A run.json, whose comparisons are scored. Default: one of all labels."
    )
    pins: Pins
    view: ViewSettings
    sampling: Sampling
    demuxed: Demuxed = ()
    threads: Threads = 0
    out: UserPath = Field(description="The folder to write: the sites, their chunks and scores.")


def run(options: Options) -> None:
    inputs = [options.corpus, options.samples, options.reference, options.comparisons_of]
    refuse_overwrite([options.out], inputs)
    corpus = TensorCorpus.open(options.corpus)
    comparisons = {"all": one_class_a_label(corpus.table.codes("label")[1])}
    if options.comparisons_of:
        comparisons = RunRecord.load(options.comparisons_of).comparisons
    with whole_folder(options.out, CONTROL_SCORES_FILE) as folder:
        # The real sites' stages have said all that there is to say of these reads.
        with tempfile.TemporaryDirectory(dir=folder) as scratch, collected_warnings():
            found = _check(options, corpus, comparisons, Path(scratch), folder)
        for path in list(folder.iterdir()) if not found.scores else ():
            remove(path)
        found.save(folder / CONTROL_SCORES_FILE)
    for name, performance in found.scores.items():
        log.info("%s: AUROC %.3f at %s", name, performance.auroc, found.sites)
    for name, reason in found.unchecked.items():
        log.info("%s was not checked at control sites, as %s", name, reason)


def _check(
    options: Options,
    corpus: TensorCorpus,
    comparisons: dict[str, Classes],
    scratch: Path,
    folder: Path,
) -> ControlScores:
    def none_checked(reason: str) -> ControlScores:
        return ControlScores(unchecked=dict.fromkeys(comparisons, reason))

    split, seed = corpus.manifest.split, corpus.manifest.seed
    if split is None or seed is None or corpus.spec.cut_by != "lamprey":
        raise LampreyError(f"{corpus}: give the merged output of `lamprey prepare`")
    if corpus.spec.anchor == "basecall":
        return none_checked("a basecall can miss a site, so no base is known to be far from all")
    with _samples(options, corpus) as samples:
        cut = ControlCutter(corpus, scratch, options.threads).cut(samples)
    distance = control_distance(corpus.spec)
    if not len(cut):
        return none_checked(
            f"no like base lies {distance} bases from every site and from the ends of its read"
        )
    # Fewer chunks than the real corpus has may not fill the folds that were demanded there.
    if split.cross_validate == "always":
        split = split.model_copy(update={"cross_validate": "auto"})
    try:
        control = store_controls(cut, Splitting(split, options.pins, seed, corpus), scratch, folder)
    except LampreyError as error:
        return none_checked(str(error))
    positions = counted(write_sites(control.table, folder / SITES_FILE), "position")
    arm = Arm(model="kernel", view=options.view, sampling=options.sampling)
    scores, unchecked = QuickArm(arm, seed, options.threads).score_all(control, comparisons)
    sites = f"{positions} with the site's base, at least {distance} bases from every site"
    return ControlScores(sites=sites, scores=scores, unchecked=unchecked)


@contextmanager
def _samples(options: Options, corpus: TensorCorpus) -> Iterator[dict[str, SampleReads]]:
    sheet = {sample.name: sample for sample in read_sheet(options.samples)}
    names, skips_bad, fasta = (
        corpus.table.codes("sample")[1],
        options.skip_bad_files,
        options.reference,
    )
    if absent := [name for name in names if name not in sheet]:
        raise LampreyError(f"{options.samples}: it lacks the corpus's sample {absent[0]}; add it")
    used = [sheet[name] for name in names]
    with by_barcode(used, fasta, options.out, skips_bad, options.threads, options.demuxed) as dealt:
        yield {s.name: SampleReads(s.files(skips_bad), s.reference or fasta, s.run) for s in dealt}
