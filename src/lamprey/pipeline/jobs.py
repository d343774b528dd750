"""Each job's flags, from its wildcards. A job gets only the settings that change its result."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain, product
from pathlib import Path
from typing import Protocol, TypeVar

from lamprey.pipeline.layout import Layout, filled
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.sources import paths_in
from lamprey.reads.barcodes import cram_reference, runs_of, with_own_bams
from lamprey.samples.checks import reference_headers
from lamprey.samples.names import folder_name
from lamprey.samples.sheet import Sample
from lamprey.settings.base import Settings
from lamprey.settings.calls import Calling, SiteChoice, misplaced, site_bases
from lamprey.settings.chunks import Anchoring, ChunkSettings
from lamprey.settings.classes import Classes, resolve_nestings
from lamprey.settings.flags import flag_words, to_flags
from lamprey.settings.reads import Accounting, Filter, ReadFiles, SiteMotifs, Sites
from lamprey.settings.scan import BED_FILE, RECORD_FILE, SCAN_FILES
from lamprey.settings.split import SplitSettings
from lamprey.settings.training import Arm, Sampling
from lamprey.settings.view import ViewSettings
from lamprey.simulate.design import Simulation

Part = TypeVar("Part", bound=Settings)


class Wildcards(Protocol):
    sample: str
    shard: str
    comparison: str
    arm: str
    model: str
    pool: str


class Arguments:
    """A command's flags, and its input files, which are each `Path` among them.

    A word that is no section of settings is positional. Empty values and False are left out.
    """

    def __init__(self, *words: Settings | Path | str, **values: object) -> None:
        self.flags: list[str] = []
        for word in words:
            self.flags += to_flags(word) if isinstance(word, Settings) else [str(word)]
        for key, value in values.items():
            self.flags += flag_words(key, value) if value else []
        self.files = list(dict.fromkeys(paths_in([*words, *values.values()])))

    def needing(self, files: Iterable[Path | str]) -> "Arguments":
        """Adds input files that no flag names."""
        self.files += map(Path, files)
        return self

    def __add__(self, other: "Arguments") -> "Arguments":
        joint = Arguments()
        joint.flags, joint.files = self.flags + other.flags, self.files + other.files
        return joint


def part(settings: Settings, kind: type[Part]) -> Part:
    """Returns only those settings that the base class `kind` declares."""
    return kind.model_validate({key: getattr(settings, key) for key in kind.model_fields})


class JobFlags:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._config, self._out = plan, plan.config, Layout(plan.config.outdir)
        self.samples = {folder_name(sample.name): sample for sample in plan.samples}
        self.comparisons = {folder_name(name): name for name in plan.comparisons}
        self.scans = {folder_name(name): name for name in plan.scans}
        self.arms: dict[str, Arm] = {folder_name(name): arm for name, arm in plan.arms.items()}
        self.labelled = [folder_name(sample.name) for sample in plan.labelled]
        self.predicted = [folder_name(name) for name in plan.predicted]
        self._pools_of = {sample.name: runs_of(sample) for sample in plan.samples}
        self.pools = {pool.name: pool for pools in self._pools_of.values() for pool in pools}
        self.given_models = {folder_name(n): c.file for n, c in plan.callers.items() if c.file}
        # Made once, as there may be thousands of training jobs.
        self._arm_flags = {name: Arguments(arm) for name, arm in self.arms.items()}
        self._with_purity = [sample for sample in plan.labelled if sample.purity]
        self._nestings = resolve_nestings((), plan.comparisons, "comparisons")
        self._seed, self._skips_bad = str(plan.config.seed), plan.config.reading.skip_bad_files
        self._filter = part(plan.config.filter, Filter)

    def shards(self, sample: str) -> list[str]:
        count = self._config.sample_shards.get(self.samples[sample].name, self._config.shards)
        return [f"{number}of{count}" for number in range(1, count + 1)]

    def each_shard(self, pattern: str, samples: Iterable[str]) -> list[Path]:
        return [Path(pattern.format(sample=s, shard=n)) for s in samples for n in self.shards(s)]

    def is_sharded(self, job: Wildcards) -> bool:
        return len(self.shards(job.sample)) > 1

    def shard_folder(self, job: Wildcards) -> list[str]:
        # Snakemake also asks for a user's file whose path merely looks like a result's.
        is_sharded = job.sample in self.samples and self.is_sharded(job)
        return [self._out.shards.format(sample=job.sample)] if is_sharded else []

    def awaited_checks(self, _: Wildcards) -> list[str]:
        """Returns the checks that a first level table waits for."""
        if Path(self._out.levels).exists():
            return []
        samples = (name for name in self.labelled if self.samples[name].split != "test")
        return [self._out.check.format(sample=name) for name in samples]

    def simulate(self, _: Wildcards) -> Arguments:
        stage = self._config.simulate
        assert stage is not None
        return Arguments(part(stage, Simulation), seed=str(stage.seed), out=str(stage.out))

    def demux(self, job: Wildcards) -> Arguments:
        return Arguments(**vars(self.pools[job.pool]), skip_bad_files=self._skips_bad)

    def check(self, job: Wildcards) -> Arguments:
        config, sample = self._config, self.samples[job.sample]
        # Before a scan the check is the same whether or not training follows.
        trains = self.plan.trains and not self.plan.scans
        listed = sample if trains and sample.is_labelled else self._site_choice(sample)
        bed = None if listed.bed == self.plan.peaks else listed.bed
        sites = config.sites.model_copy(update={"bed": bed, "anchors": listed.anchors})
        return Arguments(
            self._files(sample),
            sites,
            part(config.chunks, Anchoring),
            self._filter,
            Accounting(max_failure_fraction=config.reading.max_failure_fraction),
            reference=sample.reference,
            read_labels=sample.read_labels if trains else None,
            levels=config.level_table if trains else None,
            mod_codes=self._unconfirmed_codes() if trains else None,
            for_scan=bool(self.plan.scans),
        )

    def _unconfirmed_codes(self) -> dict[str, str]:
        """Returns no codes if the motifs show that they suit, so that editing one reruns little."""
        codes, bases = self._config.tagging.mod_codes, site_bases(self._config.sites.motifs)
        return codes if misplaced(codes, bases) else {}

    def levels(self, _: Wildcards) -> Arguments:
        """Returns the flags that make the level table, less the sheet's path."""
        config, split = self._config, part(self._config.split, SplitSettings)
        return Arguments(
            part(config.chunks, Anchoring),
            part(config.sites, SiteMotifs),
            self._filter,
            # Only a split by run draws its test before merge.
            split if split.by == "run" else SplitSettings(test_runs=split.test_runs),
            reference=config.reference,
            table=config.level_table,
            seed=self._seed,
            demuxed=self._demuxed([s for s in self.plan.labelled if s.split != "test"]),
            skip_bad_files=self._skips_bad,
        )

    def level_reads(self) -> list[object]:
        """Returns what `levels` takes from the sheet, so that a change there gives a new table.

        A user's own table stays whatever the samples. Labels matter only in choosing the test.
        """
        samples = [] if self._config.level_table else self.plan.labelled
        reads = [
            Arguments(s.files(False), reference=s.reference, run=s.run, read_labels=s.read_labels)
            for s in samples
            if s.split != "test"
        ]
        if self._config.split.by == "run" or self.plan.pins.test_sample:
            reads += [
                Arguments(sample=s.name, label=s.label, split=s.split, run=s.run) for s in samples
            ]
        return [(read.flags, read.files) for read in sorted(reads, key=lambda read: read.flags)]

    def shard(self, job: Wildcards) -> Arguments:
        bams = [self._shard_bam(job.sample, shard) for shard in self.shards(job.sample)]
        sample = self.samples[job.sample]
        return Arguments(self._files(sample), reference=cram_reference(sample), out=bams)

    def bam_filter(self, job: Wildcards) -> Arguments:
        fasta, is_shard = cram_reference(self.samples[job.sample]), self.is_sharded(job)
        return Arguments(self._filter, **self._reads(job), reference=fasta, shard=is_shard)

    def prepare(self, job: Wildcards) -> Arguments:
        reads = self._reads(job)
        if self._config.filter.write_pod5:
            reads["pod5"] = self._out.filtered.format(sample=job.sample, shard=job.shard)
        return self._prepare(job, self._sites(self.samples[job.sample]), reads)

    def control_prepare(self, job: Wildcards) -> Arguments:
        """Returns the flags that cut chunks at the control sites.

        It reads the original POD5s, so that it never brings a temporary one back.
        """
        assert self._config.control_sites is not None
        return self._prepare(job, self._config.control_sites, self._reads(job))

    def tally(self, job: Wildcards) -> Arguments:
        config, sample = self._config, self.samples[job.sample]
        return Arguments(
            self._filter,
            part(config.reading, Accounting),
            self.plan.spared,
            **self._reads(job),
            run=sample.run,
            reference=sample.reference,
            molecule=config.chunks.molecule,
            sample=sample.name,
            label=sample.label,
            read_labels=sample.read_labels,
        )

    def scan(self, job: Wildcards) -> Arguments:
        assert self._config.scan is not None
        name = self.scans[job.comparison]
        samples = [self.samples[folder_name(sample)] for sample in self.plan.scanned[name]]
        return Arguments(
            self._config.scan,
            classes=self.plan.scans[name],
            batches={sample.name: sample.batch for sample in samples if sample.batch},
            sums=self.each_shard(self._out.sums, map(folder_name, self.plan.scanned[name])),
            out=self._out.scan.format(comparison=job.comparison),
        )

    def peaks(self, _: Wildcards) -> Arguments:
        folders = [self._out.scan.format(comparison=name) for name in self.scans]
        read = (f"{folder}/{name}" for folder in folders for name in (BED_FILE, RECORD_FILE))
        return Arguments(join=folders, out=str(Path(self._out.peaks).parent)).needing(read)

    def scan_outputs(self) -> list[str]:
        listings = ["read_fates.tsv"] if self._config.reading.read_fates else []
        return [f"{self._out.scan}/{name}" for name in (*SCAN_FILES, *listings)]

    def merge(self, _: Wildcards) -> Arguments:
        split = part(self._config.split, SplitSettings)
        # An earlier arm may have learned from the reads that cross-validation would score.
        starts_from_earlier = any(arm.network.start_from for arm in self.arms.values())
        if split.cross_validate == "auto" and starts_from_earlier:
            split = split.model_copy(update={"cross_validate": "never"})
        return Arguments(split, self.plan.pins, seed=self._seed)

    def train(self, job: Wildcards) -> Arguments:
        labels = {label for grouped in self._classes(job).values() for label in grouped}
        stated = (s for s in self._with_purity if s.label in labels or s.read_labels)
        return self.control_train(job) + Arguments(purity={s.name: s.purity for s in stated})

    def control_train(self, job: Wildcards) -> Arguments:
        """Returns the flags without purities: what differs between runs is in all their reads."""
        return self._arm_flags[job.arm] + Arguments(classes=self._classes(job), seed=self._seed)

    def control_cut(self, _: Wildcards) -> Arguments:
        return Arguments(
            self.plan.pins,
            demuxed=self._demuxed(self.plan.labelled),
            reference=self._config.reference,
            skip_bad_files=self._skips_bad,
        )

    def control(self, job: Wildcards) -> Arguments:
        """Returns the flags that score chosen control sites, with the view of all the arms."""
        train = self._config.train
        return self.control_cut(job) + Arguments(part(train, ViewSettings), part(train, Sampling))

    def calibrate(self, job: Wildcards) -> Arguments:
        settings, classes = self._config.calibration, self._classes(job)
        prior = {name: settings.prior[name] for name in classes if name in settings.prior}
        return Arguments(settings.model_copy(update={"prior": prior}))

    def evaluate(self, job: Wildcards) -> Arguments:
        return Arguments(name=self.comparisons[job.comparison], seed=self._seed)

    def export(self, job: Wildcards) -> Arguments:
        tagging, classes = self._config.tagging, self._classes(job)
        nesting = self._nestings.get(self.comparisons[job.comparison])
        return Arguments(
            part_of=nesting and f"{nesting.outer}:{nesting.outer_class}",
            mod_codes={name: code for name, code in tagging.mod_codes.items() if name in classes},
            uncharged_class=tagging.uncharged_class if tagging.uncharged_class in classes else None,
        )

    def predict(self, job: Wildcards) -> Arguments:
        config, sample = self._config, self.samples[job.sample]
        return Arguments(
            self._site_choice(sample),
            self._filter,
            Accounting(max_failure_fraction=config.reading.max_failure_fraction),
            model=list(self.model_files().values()),
            **self._reads(job),
            reference=sample.reference,
            molecule=config.chunks.molecule,
            across_chemistries=config.predict.across_chemistries,
            read_labels=sample.read_labels if sample.name in self.plan.sharing_files else None,
        )

    def gather(self, job: Wildcards) -> Arguments:
        predict = self._config.predict
        within = tuple(map(str, self.plan.nestings)) or predict.within
        validated = self.plan.callers if self.plan.validated else ()
        scores = [filled(self._out.scores, comparison=name) for name in self.plan.callers]
        sample = self.samples[job.sample]
        files = self._files(sample)
        background = self.each_shard(
            self._out.calls, filter(None, [folder_name(sample.background)])
        )
        copied = {"bam": files.bam, "barcode": files.barcode, "reference": cram_reference(sample)}
        return Arguments(
            *self.each_shard(self._out.calls, [job.sample]),
            part(predict, Calling).model_copy(
                update={"within": within, "background": tuple(background)}
            ),
            corpus=Path(self._out.corpus) if self.plan.trains else None,
            scores=scores if self.plan.trains else None,
            validation=[filled(self._out.validation, model=name) for name in validated],
            **(copied if predict.write_bam else {}),
            skip_bad_files=self._skips_bad,
            family_table=self._config.family_table,
            shared_families=self._config.family_table and self._has_several_references,
            linkage=self._config.linkage,
            **{
                f"out_{kind}": [path.format(sample=job.sample) for path in paths]
                for kind, paths in self.prediction_outputs().items()
            },
        )

    @cached_property
    def _has_several_references(self) -> bool:
        """The plan has then checked a table of families against all of them together."""
        return len(reference_headers(self.plan.called)) > 1

    def quantify(self, _: Wildcards) -> Arguments:
        """Returns the flags that join the called samples, less the sheet's path."""
        written = self.prediction_outputs()
        typed = [p for k in ("typed_summary", "families", "linkage") for p in written.get(k, ())]
        compared = [name for name in self.predicted if self.samples[name].condition]
        return Arguments(
            *(self._out.summaries.format(sample=name) for name in self.predicted),
            *chain.from_iterable(self.quantify_outputs()),
            model=list(self.model_files().values()),
            calls=self.each_shard(self._out.calls, compared),
            contrasts=self._config.contrasts,
        ).needing(path.format(sample=name) for name in self.predicted for path in typed)

    def quantify_outputs(self) -> list[tuple[str, str]]:
        """Returns each file with the flag that names it."""
        out, compares = self._out, len(self.plan.conditions) > 1
        has_families = self._config.families != "none"
        tables = [
            ("--out-fractions", [out.fractions], True),
            ("--out-counts", [out.counts], True),
            ("--out-differences", [out.differences, out.typed_differences], compares),
            ("--out-families", [out.families], has_families),
            (
                "--out-family-differences",
                [out.family_differences, out.typed_family_differences],
                has_families and compares,
            ),
            ("--out-linkage", [out.linkage], self._config.linkage),
        ]
        return [(flag, path) for flag, paths, is_wanted in tables if is_wanted for path in paths]

    def sites(self, _: Wildcards) -> Arguments:
        """Returns the files of the samples that have a background."""
        pairs = product(self.plan.with_background, self.plan.callers)
        return Arguments(*(filled(self._out.evidence, sample=s.name, model=m) for s, m in pairs))

    def validate(self, job: Wildcards) -> Arguments:
        """Returns the flags that score a model on the labelled samples, less the sheet's path."""
        predict = self._config.predict
        names = (folder_name(sample.name) for sample in self.plan.validated)
        return Arguments(
            Calling(threshold=predict.threshold, corpus=predict.corpus),
            model=self.given_models[job.model],
            calls=[*map(Path, self.each_shard(self._out.calls, names))],
            seed=self._seed,
        )

    def model_files(self) -> dict[str, Path]:
        return {
            name: caller.file or filled(self._out.model, comparison=name)
            for name, caller in self.plan.callers.items()
        }

    def prediction_outputs(self) -> dict[str, list[str]]:
        """Returns one sample's files, by the flag of `gather` that writes them."""
        out, predict, models = self._out, self._config.predict, self.plan.callers
        by_model = {"table": out.call_table, "summary": out.summary, "fates": out.call_fates}
        by_model["typed_summary"] = out.typed_summary
        if any(caller.has_mod_codes for caller in models.values()):
            by_model["bedmethyl"] = out.bedmethyl
        if self._config.families != "none":
            by_model["families"] = out.typed_families
        if self.plan.with_background:
            by_model["evidence"] = out.evidence
        if self._config.reading.read_fates:
            by_model["read_fates"] = out.read_fates
        outputs = {
            kind: [str(filled(path, model=name, format=predict.table)) for name in models]
            for kind, path in by_model.items()
        }
        outputs["warnings"] = [out.call_warnings]
        if self._config.linkage:
            outputs["linkage"] = [out.typed_linkage]
        return outputs | ({"bam": [out.called_bam]} if predict.write_bam else {})

    def _classes(self, job: Wildcards) -> Classes:
        return self.plan.comparisons[self.comparisons[job.comparison]]

    def _sites(self, sample: Sample) -> Sites:
        return self._config.sites.model_copy(update={"bed": sample.bed, "anchors": sample.anchors})

    def _site_choice(self, sample: Sample) -> SiteChoice:
        chosen = part(self._config.predict, SiteChoice)
        if chosen.bed or chosen.anchors or chosen.all_motif_sites:
            return chosen
        return SiteChoice(bed=sample.bed, anchors=sample.anchors)

    def _demuxed(self, samples: list[Sample]) -> list[Path]:
        """Returns the folders that hold these samples' barcodes."""
        names = {pool.name for sample in samples for pool in self._pools_of[sample.name]}
        return [Path(self._out.demuxed.format(pool=name)) for name in sorted(names)]

    def _files(self, sample: Sample) -> ReadFiles:
        """Returns the files that jobs read: for a barcode, its own BAM in place of the run's."""
        folders = [Path(self._out.demuxed.format(pool=p.name)) for p in self._pools_of[sample.name]]
        return with_own_bams(sample, folders).files(self._skips_bad)

    def _reads(self, job: Wildcards) -> dict[str, object]:
        """Returns the flags that name a job's reads.

        A shard's BAM already holds the move tables.
        """
        reads = dict(self._files(self.samples[job.sample]))
        if self.is_sharded(job):
            reads |= {"bam": self._shard_bam(job.sample, job.shard), "moves_bam": None}
        return reads

    def _shard_bam(self, sample: str, shard: str) -> str:
        return self._out.shard_bam.format(sample=sample, shard=shard)

    def _prepare(self, job: Wildcards, sites: Sites, reads: dict[str, object]) -> Arguments:
        config, sample = self._config, self.samples[job.sample]
        return Arguments(
            sites,
            part(config.chunks, ChunkSettings),
            self._filter,
            part(config.reading, Accounting),
            *([] if config.chunks.maps else ["--no-maps"]),
            **reads,
            reference=sample.reference,
            levels=Path(self._out.levels) if self.plan.has_levels else None,
            sample=sample.name,
            label=sample.label,
            read_labels=sample.read_labels,
            run=sample.run,
            shard=self.is_sharded(job),
        )
