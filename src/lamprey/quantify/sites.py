"""Lists the sites at which samples have a class that their backgrounds lack, the surest first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy
from pydantic import Field

from lamprey.common.arrays import Array, blocks, spread_out
from lamprey.common.columns import (
    DECIMALS,
    coded_text,
    numbers,
    place_columns,
    positions_of,
    present_where,
    texts,
)
from lamprey.common.external_sort import RunWriter
from lamprey.common.messages import listing, log
from lamprey.common.outputs import refuse_overwrite, scratch_folder, whole_file
from lamprey.common.table_files import Columns, bed_file, summary_files
from lamprey.errors import LampreyError
from lamprey.model.status import OK, STATUSES
from lamprey.predict.background.evidence import (
    FIGURES,
    EvidenceHeader,
    read_evidence,
    read_header,
    read_signals,
)
from lamprey.quantify.record import SampleSites, SitesRecord, TopSite, Track
from lamprey.quantify.summaries import by_status
from lamprey.samples.names import name_of
from lamprey.samples.sheet import read_sheet
from lamprey.settings.base import Several, UserPath
from lamprey.settings.flags import POSITIONAL, Command
from lamprey.stats.discoveries import FALSE_DISCOVERY_RATE, q_values, significant_digits

OTHER_DIFFERENCE = STATUSES.index("other_difference")
# Replicates weigh by their depth, up to about this many reads.
FULL_DEPTH = 50
LACKING_Z = 3
TINY = 1e-12
ROWS_AT_ONCE = 50_000
MOST_TOP_SITES, MOST_TRACKS, TRACKS_A_SAMPLE, MOST_TRACK_POINTS = 12, 12, 3, 1_000
# Rows sort by their z, in steps of 1 over this, and those without a test come last.
Z_STEPS, HIGHEST_Z, UNTESTED = 2**32, 2**20, 2**63
ROW = np.dtype(
    [
        *((name, "<u8") for name in ("key", "place", "row", "reads", "background_reads")),
        *((name, "<u4") for name in ("source", "class", "status")),
        *((name, "<f8") for name in (*FIGURES, "p_value", "q_value")),
    ]
)


def _tested(
    replicates: Sequence[dict[str, Array]], names: Sequence[str], classes: int
) -> tuple[list[Array], Array, Array]:
    """Tests the evidence of a condition's replicates together. `names` are their backgrounds'.

    Returns each replicate's places among all positions and classes, its z, and the status. That is
    `ok`, unless as many replicates show another kind of difference as do not.
    """
    keys = np.unique(np.concatenate([each["key"] for each in replicates]))
    places = [keys.searchsorted(r["key"]) * classes + r["class"] for r in replicates]

    def laid_out(name: str, absent: float) -> Array:
        values = np.full((len(replicates), len(keys) * classes), absent, np.float32)
        for row, replicate, at in zip(values, replicates, places, strict=True):
            row[at] = replicate[name]
        return values

    statuses = laid_out("status", -1)
    is_ok, others = statuses == OK, (statuses == OTHER_DIFFERENCE).sum(axis=0)
    shares = np.array([[own == name for own in names] for name in dict.fromkeys(names)])
    own, background = (laid_out(f"{part}_variance", 1) + TINY for part in ("own", "background"))
    depths = 1 / laid_out("reads", 1).clip(1) + 1 / laid_out("background_reads", 1).clip(1)
    weights = is_ok / (depths + 1 / FULL_DEPTH)
    z = _pooled_z(laid_out("difference", 0), own, background, weights, shares)
    return places, z, np.where(others >= is_ok.sum(axis=0).clip(1), OTHER_DIFFERENCE, OK)


def _pooled_z(
    differences: Array, own: Array, background: Array, weights: Array, shares: Array
) -> Array:
    """Returns the z of the replicates' weighted mean. All arrays are (replicates, rows).

    `shares` marks the replicates of each background, whose error they have in common. Replicates
    that disagree widen the mean's error, so a site in only one of them is no find.
    """
    is_ok, weights = weights > 0, weights / weights.sum(axis=0).clip(TINY)
    mean, count = (weights * differences).sum(axis=0), is_ok.sum(axis=0)
    common = ((shares @ (weights * np.sqrt(background))) ** 2).sum(axis=0)
    expected = (weights**2 * (own + background * (len(shares) > 1))).sum(axis=0)
    seen = ((weights * (differences - mean)) ** 2).sum(axis=0) * count / (count - 1).clip(1)
    variance = (weights**2 * own).sum(axis=0) + common + (seen - expected).clip(0)
    errors = np.sqrt(own + background)
    alone = np.where(is_ok, differences / errors, np.nan)
    # A site that each replicate shows by itself is a find, however much its level varies.
    z = np.fmax(mean / np.sqrt(variance + TINY), np.fmin.reduce(alone))
    # The others' site is not claimed in a replicate that surely lacks it.
    is_lacking = (alone < 1) & (mean - differences > LACKING_Z * errors)
    return np.where(is_lacking | ~is_ok, alone, z)


@dataclass(frozen=True)
class EvidenceFile:
    """One sample's evidence for one model."""

    path: Path
    header: EvidenceHeader
    sample: str
    # Empty for a sample without replicates.
    condition: str

    @property
    def replicates_key(self) -> tuple[str, str, str]:
        return self.header.model, self.condition, "" if self.condition else self.sample


class SiteList:
    """Holds one condition's rows in memory at a time, and sorts all rows on disk."""

    def __init__(self, sources: Sequence[EvidenceFile], scratch: Path) -> None:
        self._sources = sorted(sources, key=lambda source: source.replicates_key)
        self._references = list(dict.fromkeys(n for s in sources for n in s.header.references))
        self._classes = list(dict.fromkeys(n for s in sources for n in s.header.classes))
        self._writer = RunWriter(scratch / "sites")
        self._samples: list[SampleSites] = []
        self._tracks: list[Track] = []
        self._untested = 0
        for _, group in groupby(enumerate(self._sources), lambda item: item[1].replicates_key):
            self._add([number for number, _ in group])

    def write(self, table: Path, bed: Path) -> SitesRecord:
        claims = [np.zeros(0, ROW)]
        with summary_files(table) as append:
            append(self._columns(claims[0]))
            for rows in self._writer.sorted_blocks():
                append(self._columns(rows))
                claims.append(rows[_is_claim(rows)])
        surest = np.concatenate(claims)
        with bed_file(bed) as append:
            for rows in blocks(surest[np.argsort(surest["place"], kind="stable")], ROWS_AT_ONCE):
                append(self._bed_columns(rows))
        # A site that several samples claim is shown once.
        first = np.sort(np.unique(surest[["place", "class"]], return_index=True)[1])
        return SitesRecord(
            max_q=FALSE_DISCOVERY_RATE,
            samples=self._samples,
            top=list(self._top_sites(surest[first[:MOST_TOP_SITES]])),
            tracks=sorted(self._tracks, key=lambda track: -len(track.claimed))[:MOST_TRACKS],
        )

    def _add(self, numbers: list[int]) -> None:
        sources = [self._sources[number] for number in numbers]
        replicates, classes = list(map(self._read, sources)), sources[0].header.classes
        backgrounds = [source.header.background for source in sources]
        places, scores, statuses = _tested(replicates, backgrounds, len(classes))
        scores[:, statuses != OK] = np.nan
        codes = np.array([self._classes.index(name) for name in classes])
        for number, columns, at, z in zip(numbers, replicates, places, scores, strict=True):
            rows = np.zeros(len(at), ROW)
            for name in (*FIGURES, "reads", "background_reads"):
                rows[name] = columns[name]
            rows["place"], rows["class"] = columns["key"], codes[columns["class"]]
            rows["source"], rows["row"] = number, np.arange(len(rows))
            rows["status"] = np.where(columns["status"] == OK, statuses[at], columns["status"])
            # Only a rise over the background counts.
            rows["p_value"] = scipy.special.ndtr(-z[at].astype(float))
            rows["q_value"] = q_values(rows["p_value"])
            self._record_sample(self._sources[number], rows, len(numbers))
            self._store(rows, z[at].astype(float))

    def _read(self, source: EvidenceFile) -> dict[str, Array]:
        """Returns a sample's evidence, with the references numbered alike in all samples."""
        columns, places = read_evidence(source.path), {n: i for i, n in enumerate(self._references)}
        renumbered = np.array([places[name] for name in source.header.references], np.uint64)
        columns["key"] = renumbered[columns["key"] >> 32] << 32 | columns["key"] & 0xFFFFFFFF
        return columns

    def _store(self, rows: Array, z: Array) -> None:
        is_tested = rows["status"] == OK
        rows["key"][is_tested] = (HIGHEST_Z - z[is_tested].clip(-HIGHEST_Z, HIGHEST_Z)) * Z_STEPS
        untested = np.count_nonzero(~is_tested)
        rows["key"][~is_tested] = np.arange(untested, dtype=np.uint64) + (UNTESTED + self._untested)
        self._untested += int(untested)
        for block in blocks(rows, ROWS_AT_ONCE):
            self._writer.append(block)

    def _record_sample(self, source: EvidenceFile, rows: Array, replicates: int) -> None:
        named, is_claim = {"model": source.header.model, "sample": source.sample}, _is_claim(rows)
        counts = by_status(np.bincount(rows["status"], minlength=len(STATUSES)))
        found = SampleSites(**named, rows=counts, replicates=replicates, claims=is_claim.sum())
        self._samples.append(found)
        references = (rows["place"] >> 32).astype(np.int64)
        # Those with most claims come first, and then those with most estimates.
        weights = np.bincount(references, is_claim * len(rows) + (rows["status"] == OK))
        for at in np.argsort(-weights, kind="stable")[:TRACKS_A_SAMPLE]:
            if weights[at]:
                self._tracks.append(_track(rows[references == at], self._references[at], named))

    def _columns(self, rows: Array) -> Columns:
        is_ok, sources = rows["status"] == OK, self._sources
        return {
            "comparison": coded_text(rows["source"], [source.header.model for source in sources]),
            "sample": coded_text(rows["source"], [source.sample for source in sources]),
            **place_columns(rows["place"], texts([*self._references, ""])),
            "class": coded_text(rows["class"], self._classes),
            **{name: present_where(is_ok, rows[name].round(DECIMALS)) for name in FIGURES},
            **{
                name: present_where(is_ok, significant_digits(rows[name]))
                for name in ("p_value", "q_value")
            },
            "status": coded_text(rows["status"], STATUSES),
            "coverage": numbers(rows["reads"]),
            "background_coverage": numbers(rows["background_reads"]),
        }

    def _bed_columns(self, rows: Array) -> Columns:
        """Returns BED6. The score is 1,000 times the estimate, and a name has no space, for IGV."""
        columns = self._columns(rows)
        parts = (columns[name].dictionary_decode() for name in ("class", "sample"))
        names = pc.binary_join_element_wise(*parts, texts([":"])[0])
        return {
            "chrom": columns["reference"],
            "start": columns["position"],
            "end": numbers(positions_of(rows["place"]) + 1),
            "name": pc.replace_substring_regex(names, r"\s", "_"),
            "score": numbers(np.rint(1000 * rows["estimate"]).astype(np.int64)),
            "strand": columns["strand"],
        }

    def _top_sites(self, rows: Array) -> Iterator[TopSite]:
        signals = {
            (number, row): signal.astype(float).round(3).tolist()
            for number in np.unique(rows["source"]).tolist()
            for row, signal in read_signals(
                self._sources[number].path, rows["row"][rows["source"] == number]
            )
        }
        for row, shown in zip(rows, pa.table(self._columns(rows)).to_pylist(), strict=True):
            yield TopSite(
                **{name: shown[name] for name in ("sample", "reference", "position", "strand")},
                model=shown["comparison"],
                name=shown["class"],
                estimate=[shown[name] for name in FIGURES],
                q_value=shown["q_value"],
                reads=shown["coverage"],
                background_reads=shown["background_coverage"],
                signal=signals[int(row["source"]), int(row["row"])],
            )


def _is_claim(rows: Array) -> Array:
    return (rows["status"] == OK) & (significant_digits(rows["q_value"]) < FALSE_DISCOVERY_RATE)


def _track(rows: Array, reference: str, named: dict[str, str]) -> Track:
    def points(is_shown: Array) -> list[tuple[int, float]]:
        shown = spread_out(rows[is_shown], MOST_TRACK_POINTS)
        positions, estimates = positions_of(shown["place"]), shown["estimate"].round(3)
        return list(zip(positions.tolist(), estimates.tolist(), strict=True))

    is_claim = _is_claim(rows)
    return Track(
        **named,
        reference=reference,
        claimed=points(is_claim),
        unclaimed=points((rows["status"] == OK) & ~is_claim),
        others=[position for position, _ in points(rows["status"] == OTHER_DIFFERENCE)],
    )


class SitesCommand(Command):
    """lamprey predict --model model.onnx --pod5 ivt.pod5 --bam ivt.bam --out-calls ivt
    lamprey predict --model model.onnx --pod5 wt.pod5 --bam wt.bam --background ivt \\
        --out-evidence wt/evidence.parquet
    lamprey sites wt/evidence.parquet --out-sites sites.tsv --out-bed sites.bed
    """

    evidence: Annotated[Several[UserPath], POSITIONAL] = Field(
        description="Files of predict's --out-evidence, each in a folder named after its sample."
    )
    samples: UserPath | None = Field(
        None, description="The sample sheet. Samples with one condition are tested together."
    )
    out_sites: UserPath = Field(description="The table of all positions, the surest first.")
    out_bed: UserPath | None = Field(None, description="The claimed sites, as BED.")
    out_record: UserPath | None = Field(
        None, description="For the workflow: what the report shows."
    )

    def run(self) -> None:
        outputs = self.out_sites, self.out_bed, self.out_record
        refuse_overwrite(outputs, [*self.evidence, self.samples])
        sources = _sources(self)
        with (
            whole_file(self.out_sites) as table,
            scratch_folder(self.out_sites) as scratch,
            whole_file(self.out_bed or scratch / "sites.bed") as bed,
        ):
            found = SiteList(sources, scratch).write(table, bed)
            if self.out_record:
                found.save(self.out_record)
        for each in found.samples:
            log.info("%s: %s", each.name, each.finding(found.max_q))


def _sources(options: SitesCommand) -> list[EvidenceFile]:
    conditions = options.samples and {s.name: s.condition for s in read_sheet(options.samples)}
    found: dict[tuple[str, str], EvidenceFile] = {}
    for path in options.evidence:
        header, sample = read_header(path), name_of(path.absolute().parent.name)
        if conditions and sample not in conditions:
            raise LampreyError(
                f"{path}: its folder names no sample of {options.samples}; "
                f"name it after one of {listing(list(conditions))}"
            )
        source = EvidenceFile(path, header, sample, conditions[sample] if conditions else "")
        _require_apart(source, found)
        found[header.model, sample] = source
    return list(found.values())


def _require_apart(source: EvidenceFile, earlier: dict[tuple[str, str], EvidenceFile]) -> None:
    model, path = source.header.model, source.path
    if twin := earlier.get((model, source.sample)):
        raise LampreyError(
            f"{twin.path} and {path} are both of the model {model} and the sample {source.sample}; "
            "put each sample's file in a folder of its name"
        )
    for (name, _), other in earlier.items():
        if name == model and other.header.model_sha256 != source.header.model_sha256:
            raise LampreyError(
                f"{other.path} and {path} are of different models named {model}; "
                "call all samples with the same one"
            )
