"""Every model's table, summary and bedMethyl."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from lamprey.common.progress import log
from lamprey.corpus.columns import coded_text, texts
from lamprey.corpus.table_files import Columns, bed_file, table_file
from lamprey.predict.calls import Block, CallsManifest, ModelCard, SampleCalls
from lamprey.predict.charging import ChargingTable
from lamprey.predict.records import TagCopier, open_records
from lamprey.predict.settings import Outputs
from lamprey.predict.site_table import site_columns
from lamprey.predict.summary import Pileup, bedmethyl_columns, summary_columns
from lamprey.predict.votes import Voting


class Tables(ExitStack):
    def __init__(
        self, outputs: Outputs, manifest: CallsManifest, votings: Sequence[Voting], scratch: Path
    ) -> None:
        super().__init__()
        self._outputs, self._models = outputs, manifest.models
        self._references = texts([*manifest.references, ""])
        self._site_tables = [self.enter_context(table_file(path)) for path in outputs.out_table]
        self._pileups = [
            Pileup(scratch / f"positions{number}", voting, len(votings))
            for number, voting in enumerate(votings)
            if outputs.out_summary or outputs.out_bedmethyl
        ]
        self._copier: TagCopier | None = None
        self._charging: ChargingTable | None = None

    def read_from(self, records: Path, sample: SampleCalls) -> None:
        """Starts the charging table and the copied tags, given the sample's records in one BAM."""
        tags = tuple(dict.fromkeys(self._outputs.copy_tags))
        if tags:
            self._copier = TagCopier(self.enter_context(open_records(records)), tags)
        if path := self._outputs.out_charging:
            append = self.enter_context(table_file(path))
            cursor = self.enter_context(open_records(records))
            self._charging = ChargingTable(append, cursor, sample, tags)

    def add(self, end: int, blocks: Sequence[Block]) -> None:
        """Takes each model's sites on the records before `end`."""
        copied: Sequence[Columns] = [{}] * len(blocks)
        if self._copier:
            copied = self._copier.columns(end, [block.sites for block in blocks])
        tables = zip(self._site_tables, blocks, self._models, copied, strict=False)
        for append, block, model, tags in tables:
            columns = site_columns(block, model, self._references)
            append({**(_noted(columns, model) if model.across_chemistries else columns), **tags})
        if self._charging:
            self._charging.add(end, blocks)
        for pileup in self._pileups:
            pileup.add(blocks)

    def finish(self) -> list[str]:
        """Writes the summaries and bedMethyl, and returns any warnings about the summaries."""
        warnings = [text for pileup in self._pileups for text in pileup.voting.finish()]
        summaries = zip(self._outputs.out_summary, self._pileups, self._models, strict=False)
        for path, pileup, model in summaries:
            with table_file(path, is_summary=True) as append:
                for counted in pileup.blocks():
                    append(_noted(summary_columns(counted, pileup, self._references), model))
        beds = zip(self._outputs.out_bedmethyl, self._pileups, self._models, strict=False)
        for path, pileup, model in beds:
            if not model.tagging.mod_codes:
                log.info("%s has no modification codes, so its bedMethyl is empty", model.name)
            with bed_file(path) as append:
                if model.across_chemistries:
                    append({"comment": texts([f"# The model was {model.across_chemistries}."])})
                for counted in pileup.blocks() if model.tagging.mod_codes else ():
                    append(bedmethyl_columns(counted, model, self._references))
        of_summaries = list(dict.fromkeys(warnings)) if self._outputs.out_summary else []
        return of_summaries + (self._copier.warnings() if self._copier else [])


def _noted(columns: Columns, model: ModelCard) -> Columns:
    """Adds a last column that says whether the calls were made across chemistries."""
    same = np.zeros(len(columns["reference"]), np.int32)
    return {**columns, "across_chemistries": coded_text(same, [model.across_chemistries])}
