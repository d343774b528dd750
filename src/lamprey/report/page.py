"""The `report` stage: fills the HTML templates."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated

import jinja2
import yaml
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import to_hex
from pydantic import Field

from lamprey.common.messages import Notice, counted, listing, log
from lamprey.common.outputs import refuse_overwrite, write_text
from lamprey.corpus.fates import group_of, meaning_of
from lamprey.corpus.table import TABLE_FILE, ChunkTable, count_chunks
from lamprey.model.status import MEANINGS
from lamprey.model.trained_on import MOST_NAMED
from lamprey.pipeline.layout import Layout
from lamprey.report import (
    comparisons,
    differences,
    drawing,
    facts,
    families,
    fractions,
    linkage,
    methods,
    mischarging,
    scans,
    sites,
)
from lamprey.report.comparisons import comparisons_table, curves_plot, plotted, training_plot
from lamprey.report.opening import Opening, trust_in
from lamprey.report.results import Comparison, Results, Section
from lamprey.report.signal_plots import (
    CHUNKS_PER_LABEL,
    DWELLS,
    MeansByLabel,
    as_heat_maps,
    refined_panels,
    signal_plot,
)
from lamprey.settings.base import Several, UserPath
from lamprey.settings.chunks import CHANNELS
from lamprey.settings.classes import one_class_a_label
from lamprey.settings.flags import POSITIONAL, Command
from lamprey.settings.split import SPLITS

FEATURES = scans, sites, mischarging, differences, families, linkage, fractions, comparisons
MOST_TRAINING_CURVES = 6
SHADES = 20


class ReportCommand(Command):
    """lamprey report results --out results/report.html --out-table results/comparisons.tsv"""

    results: Annotated[UserPath, POSITIONAL] = Field(
        description="A run's results folder. Only what its run.json names is reported."
    )
    plot: Several[str] = Field(
        (), description="The comparisons that get plots. Default: up to six, best and worst."
    )
    out: UserPath = Field(description="The HTML file to write.")
    out_table: UserPath | None = Field(
        None, description="Also write the scores of every comparison and arm, as a TSV."
    )

    def run(self) -> None:
        refuse_overwrite([self.out, self.out_table], [Layout(self.results).record])
        results = Results.load(self.results)
        write_text(self.out, render(results, plotted(results, self.plot)))
        if self.out_table:
            write_text(self.out_table, comparisons_table(results))
        log.info("%s\nreport: %s", trust_in(results), self.out)


def sections_of(results: Results) -> list[Section]:
    """Returns the sections that show what the run found, in the order of the page."""
    validation = Section("validation", "On the labelled samples")
    features = (feature.section(results) for feature in FEATURES)
    return list(filter(None, (validation if results.validations else None, *features)))


def render(results: Results, drawn: Sequence[Comparison]) -> str:
    record = results.record
    site = MeansByLabel.sample(Path(results.out.corpus)) if results.manifest else None
    control = MeansByLabel.sample(results.controls.corpus) if results.controls.corpus else None
    splits = ChunkTable(Path(results.out.corpus, TABLE_FILE)) if site else None
    anchors = {name: f"comparison-{i}" for i, name in enumerate(record.comparisons, 1)}
    shared = {"results": results, "record": record, "anchors": anchors}
    found = sections_of(results)
    sections = [
        (section, Markup(_filled(section.anchor, **shared, **section.shown))) for section in found
    ]
    return _filled(
        "report",
        **shared,
        sections=sections,
        opening=Opening.of(results, found),
        methods=methods.paragraph(results, found),
        cautions=grouped_by_code(results.warnings()),
        split_counts=count_chunks(splits, "sample", "label", "split") if splits else {},
        signal=site and signal_plot(site, control),
        refined=site and refined_panels(site) and signal_plot(site, control, refined_panels),
        signal_as_heat_maps=site and as_heat_maps(site),
        has_dwell=site and bool(DWELLS.keys() & site.spec.channels),
        bases=site.consensus() if site else {},
        plots={comparison.name: _plots(comparison, site, control) for comparison in drawn if site},
        config=yaml.safe_dump(
            record.config | {"arms": record.arms}, allow_unicode=True, sort_keys=False
        ),
    )


def _filled(template: str, /, **shown: object) -> str:
    return _environment().get_template(f"{template}.html").render(shown)


def _plots(comparison: Comparison, site: MeansByLabel, control: MeansByLabel | None) -> object:
    """Draws one model. Where its classes are the labels, the page shows their signal already."""
    metrics, signal = comparison.metrics, None
    if metrics.classes != one_class_a_label(site.by_name):
        at_control = control.of_classes(metrics.classes) if control and comparison.control else None
        signal = signal_plot(site.of_classes(metrics.classes), at_control)
    boosted = {arm.name: arm.model == "trees" for arm in comparison.selection.candidates}
    training = training_plot(comparison.histories(MOST_TRAINING_CURVES), boosted)
    curves = curves_plot(metrics, comparison.control)
    return {"curves": curves, "training": training, "signal": signal}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lamprey.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,}".format,
        score=lambda value: f"{value:z.3f}".replace("-", "−"),
        percent=facts.percent,
        width=lambda share: f"{100 * min(max(share, 0), 1):.1f}%",
        shade=lambda share: f"s{round(SHADES * min(max(share, 0), 1))}",
        short=drawing.shortened,
        counted=counted,
        listing=listing,
    )
    environment.globals.update(
        facts=facts,
        points=facts.points,
        colours=drawing.colours,
        shades=[to_hex(colormaps["Blues"](0.9 * step / SHADES)) for step in range(SHADES + 1)],
        MEANINGS=MEANINGS,
        MOST_NAMED=MOST_NAMED,
        zip=zip,
        curves_plot=curves_plot,
        fate_group=group_of,
        fate_meaning=meaning_of,
        CHANNELS=CHANNELS,
        SPLITS=SPLITS,
        CHUNKS_PER_LABEL=CHUNKS_PER_LABEL,
        MOST_COLOURS=len(drawing.COLOURS),
    )
    environment.globals["parts"] = environment.get_template("parts.html").module
    return environment


def grouped_by_code(warnings: Iterable[tuple[str, Notice]]) -> list[dict[str, list[str]]]:
    """Returns the texts of each code, each with the sources that gave it."""
    groups: dict[str, dict[str, list[str]]] = {}
    for source, notice in dict.fromkeys(warnings):
        groups.setdefault(notice.code, {}).setdefault(notice.text, []).append(source)
    return list(groups.values())
