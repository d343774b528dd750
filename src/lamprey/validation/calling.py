"""Gets the calls of a sheet's labelled samples: from their reads, or from a run's results."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lamprey.common.progress import log, warn
from lamprey.pipeline.layout import Layout, filled, shard_names
from lamprey.pipeline.sheet import Sample
from lamprey.predict.calls import SampleCalls
from lamprey.predict.scoring import SiteScorer
from lamprey.predict.settings import Scoring
from lamprey.settings.base import Settings, Share
from lamprey.settings.calls import AcrossChemistries, SiteChoice
from lamprey.settings.chunks import Molecule
from lamprey.settings.reads import Filter, ReferencePath, SkipBadFiles


class SheetReading(Settings):
    """What decides each sample's sites and scores, beside its line in the sheet."""

    reference: ReferencePath = None
    molecule: Molecule | None = Scoring.model_fields["molecule"]  # type: ignore[assignment]
    across_chemistries: AcrossChemistries = False
    sites: SiteChoice = SiteChoice()
    filter: Filter = Filter()
    skip_bad_files: SkipBadFiles = False
    max_failure_fraction: Share = Scoring.model_fields["max_failure_fraction"]  # type: ignore[assignment]

    def scoring(self, model: Path, sample: Sample) -> Scoring:
        """As in a run, a sample's own lists of sites hold unless others are asked for."""
        listed = SiteChoice(bed=sample.bed, anchors=sample.anchors)
        return Scoring(
            model=(model,),
            files=sample.files(self.skip_bad_files),
            reference=sample.reference or self.reference,
            molecule=self.molecule,
            across_chemistries=self.across_chemistries,
            sites=listed if self.sites == SiteChoice() else self.sites,
            filter=self.filter,
            read_labels=sample.read_labels,
            max_failure_fraction=self.max_failure_fraction,
        )


@dataclass(frozen=True)
class FreshCalls:
    calls: SampleCalls
    warnings: tuple[str, ...]


def call_sample(name: str, scoring: Scoring, folder: Path, threads: int) -> FreshCalls:
    """Scores a sample into a new folder, and stops on a poor yield."""
    log.info("calling sample %s", name)
    folder.mkdir()
    calls = SiteScorer(scoring).write(folder, threads, lists_fates=False)
    return FreshCalls(calls, (*calls.warnings, *warn(calls.judge_yield(calls.first.bams[0]))))


def stored_calls(results: Path, sample: str, shards: Mapping[str, int]) -> SampleCalls:
    pattern, names = Layout(results).calls, shard_names(shards[sample])
    return SampleCalls.open([filled(pattern, sample=sample, shard=shard) for shard in names])
