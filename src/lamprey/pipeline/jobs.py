"""Each job's settings, from its wildcards. A job gets only those that change its result."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, TypeVar

from lamprey.flags import flag_words, to_flags
from lamprey.model.comparisons import Classes
from lamprey.pipeline.layout import Layout, shard_names
from lamprey.pipeline.names import folder_name
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.sheet import Sample
from lamprey.pipeline.sources import paths_in
from lamprey.predict.settings import Calling, SiteChoice
from lamprey.settings.base import Settings
from lamprey.settings.chunks import Anchoring, ChunkSettings
from lamprey.settings.reads import Accounting, Filter, Sites
from lamprey.settings.simulation import Simulation
from lamprey.settings.training import Arm

Part = TypeVar("Part", bound=Settings)


class Wildcards(Protocol):
    sample: str
    shard: str
    comparison: str
    arm: str


class Call:
    """A command's flags, and the files that they name. Empty values are left out; False is not."""

    def __init__(self, *sections: Settings, **values: object) -> None:
        self.flags = [word for section in sections for word in to_flags(section)]
        for key, value in values.items():
            self.flags += flag_words(key, value) if value or value is False else []
        self.files = list(dict.fromkeys(paths_in([*sections, *values.values()])))

    def __add__(self, other: "Call") -> "Call":
        joint = Call()
        joint.flags, joint.files = self.flags + other.flags, self.files + other.files
        return joint


def part(settings: Settings, kind: type[Part]) -> Part:
    """The settings of a base class."""
    return kind.model_validate({key: getattr(settings, key) for key in kind.model_fields})


class Jobs:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._config, self._out = plan, plan.config, Layout(plan.config.outdir)
        self.samples = {folder_name(sample.name): sample for sample in plan.samples}
        self.comparisons = {folder_name(name): name for name in plan.comparisons}
        self.arms: dict[str, Arm] = {folder_name(name): arm for name, arm in plan.arms.items()}
        self.labelled = [folder_name(sample.name) for sample in plan.labelled]
        self.predicted = [folder_name(name) for name in plan.predicted]
        # Made once, as there may be thousands of training jobs.
        self._arm_calls = {name: Call(arm) for name, arm in self.arms.items()}
        self._seed = str(plan.config.seed)
        self._filter = part(plan.config.filter, Filter)

    def shards(self, sample: str) -> list[str]:
        return shard_names(self.plan.shard_count(self.samples[sample]))

    def each_shard(self, pattern: str, samples: list[str]) -> list[str]:
        return [pattern.format(sample=s, shard=shard) for s in samples for shard in self.shards(s)]

    def is_sharded(self, job: Wildcards) -> bool:
        return len(self.shards(job.sample)) > 1

    def simulate(self, _: Wildcards) -> Call:
        stage = self._config.simulate
        assert stage is not None
        return Call(part(stage, Simulation), seed=str(stage.seed))

    def check(self, job: Wildcards) -> Call:
        config, sample = self._config, self.samples[job.sample]
        sites = self._sites(sample)
        if sample not in self.plan.labelled:
            choice = self._site_choice(sample)
            sites = sites.model_copy(update={"bed": choice.bed, "anchors": choice.anchors})
        return Call(
            sample.files(config.reading.skip_bad_files),
            sites,
            part(config.chunks, Anchoring),
            self._filter,
            Accounting(max_failure_fraction=config.reading.max_failure_fraction),
            reference=sample.reference,
            read_labels=sample.read_labels if self.plan.trains else None,
            levels=config.level_table if self.plan.trains else None,
        )

    def levels(self, _: Wildcards) -> Call:
        """The sheet and the reference go as text, not as inputs: editing them keeps the table."""
        config = self._config
        return Call(
            part(config.chunks, Anchoring),
            samples=str(config.samples),
            reference=config.reference and str(config.reference),
            table=config.level_table,
            skip_bad_files=config.reading.skip_bad_files or None,
        )

    def shard(self, job: Wildcards) -> Call:
        bams = [self._shard_bam(job.sample, shard) for shard in self.shards(job.sample)]
        return Call(self.samples[job.sample].files(self._config.reading.skip_bad_files), out=bams)

    def bam_filter(self, job: Wildcards) -> Call:
        return Call(self._filter, **self._reads(job), shard=self.is_sharded(job) or None)

    def prepare(self, job: Wildcards) -> Call:
        reads = self._reads(job)
        if self._config.filter.write_pod5:
            reads["pod5"] = self._out.filtered.format(sample=job.sample, shard=job.shard)
        return self._prepare(job, self._sites(self.samples[job.sample]), reads)

    def control_prepare(self, job: Wildcards) -> Call:
        """It reads the original POD5s, so that it never brings a temporary one back."""
        assert self._config.control_sites is not None
        return self._prepare(job, self._config.control_sites, self._reads(job))

    def merge(self, _: Wildcards) -> Call:
        return Call(self._config.split, self.plan.pins, seed=self._seed)

    def train(self, job: Wildcards) -> Call:
        return self._arm_calls[job.arm] + Call(classes=self._classes(job), seed=self._seed)

    def calibrate(self, job: Wildcards) -> Call:
        settings, classes = self._config.calibration, self._classes(job)
        prior = {name: settings.prior[name] for name in classes if name in settings.prior}
        return Call(settings.model_copy(update={"prior": prior}))

    def evaluate(self, job: Wildcards) -> Call:
        return Call(name=self.comparisons[job.comparison], seed=self._seed)

    def export(self, job: Wildcards) -> Call:
        tagging, classes = self._config.tagging, self._classes(job)
        return Call(
            mod_codes={name: code for name, code in tagging.mod_codes.items() if name in classes},
            uncharged_class=tagging.uncharged_class if tagging.uncharged_class in classes else None,
        )

    def predict(self, job: Wildcards) -> Call:
        config, sample = self._config, self.samples[job.sample]
        return Call(
            self._site_choice(sample),
            self._filter,
            Accounting(max_failure_fraction=config.reading.max_failure_fraction),
            model=list(self.model_files().values()),
            **self._reads(job),
            reference=sample.reference,
            molecule=config.chunks.molecule,
        )

    def gather(self, job: Wildcards) -> Call:
        predict = self._config.predict
        return Call(
            part(predict, Calling),
            corpus=Path(self._out.corpus) if self.plan.trains else None,
            bam=self.samples[job.sample].bam if predict.write_bam else None,
            skip_bad_files=self._config.reading.skip_bad_files or None,
            **{
                f"out_{kind}": [path.format(sample=job.sample) for path in paths]
                for kind, paths in self.prediction_outputs().items()
            },
        )

    def model_files(self) -> dict[str, Path]:
        return {
            name: caller.file or Path(self._out.model.format(comparison=folder_name(name)))
            for name, caller in self.plan.callers.items()
        }

    def prediction_outputs(self) -> dict[str, list[str]]:
        """One sample's files, by the flag of `gather` that writes them."""
        folder, predict = self._out.predictions, self._config.predict
        outputs = {
            kind: [f"{folder}/{folder_name(name)}.{ending}" for name in self.plan.callers]
            for kind, ending in self._endings()
        }
        outputs["warnings"] = [f"{folder}/warnings.txt"]
        return outputs | ({"bam": [f"{folder}/calls.bam"]} if predict.write_bam else {})

    def _endings(self) -> Iterator[tuple[str, str]]:
        yield "table", f"calls.{self._config.predict.table}"
        yield "summary", "summary.tsv"
        yield "fates", "fates.json"
        if any(caller.has_mod_codes for caller in self.plan.callers.values()):
            yield "bedmethyl", "bed"
        if self._config.reading.read_fates:
            yield "read_fates", "read_fates.tsv"

    def _classes(self, job: Wildcards) -> Classes:
        return self.plan.comparisons[self.comparisons[job.comparison]]

    def _sites(self, sample: Sample) -> Sites:
        return self._config.sites.model_copy(update={"bed": sample.bed, "anchors": sample.anchors})

    def _site_choice(self, sample: Sample) -> SiteChoice:
        chosen = part(self._config.predict, SiteChoice)
        if chosen.bed or chosen.anchors or chosen.all_motif_sites:
            return chosen
        return SiteChoice(bed=sample.bed, anchors=sample.anchors)

    def _reads(self, job: Wildcards) -> dict[str, object]:
        """A shard's BAM holds the move tables, wherever they came from."""
        files = self.samples[job.sample].files(self._config.reading.skip_bad_files)
        reads = dict(files) | {"skip_bad_files": files.skip_bad_files or None}
        if self.is_sharded(job):
            reads |= {"bam": self._shard_bam(job.sample, job.shard), "moves_bam": None}
        return reads

    def _shard_bam(self, sample: str, shard: str) -> str:
        return f"{self._out.shards.format(sample=sample)}/{shard}.bam"

    def _prepare(self, job: Wildcards, sites: Sites, reads: dict[str, object]) -> Call:
        config, sample = self._config, self.samples[job.sample]
        return Call(
            sites,
            part(config.chunks, ChunkSettings),
            self._filter,
            part(config.reading, Accounting),
            **reads,
            reference=sample.reference,
            levels=Path(self._out.levels) if self.plan.has_levels else None,
            maps=None if config.chunks.maps else False,
            sample=sample.name,
            label=sample.label,
            read_labels=sample.read_labels,
            run=sample.run,
            shard=self.is_sharded(job) or None,
        )
