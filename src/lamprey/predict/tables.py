"""Every model's table, summary and bedMethyl."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from lamprey.corpus.columns import texts
from lamprey.predict.calls import Block, CallsManifest
from lamprey.predict.settings import Outputs
from lamprey.predict.site_table import site_columns
from lamprey.predict.summary import Pileup, bedmethyl_columns, summary_columns
from lamprey.predict.table_files import table_file, text_file
from lamprey.progress import log


class Tables(ExitStack):
    def __init__(self, outputs: Outputs, manifest: CallsManifest, scratch: Path) -> None:
        super().__init__()
        self._outputs, self._models = outputs, manifest.models
        self._references = texts([*manifest.references, ""])
        self._site_tables = [self.enter_context(table_file(path)) for path in outputs.out_table]
        self._pileups = [
            Pileup(scratch / f"positions{number}", len(model.classes), len(self._models))
            for number, model in enumerate(self._models)
            if outputs.out_summary or outputs.out_bedmethyl
        ]

    def add(self, blocks: Sequence[Block]) -> None:
        for append, block, model in zip(self._site_tables, blocks, self._models, strict=False):
            append(site_columns(block, model, self._references))
        for pileup, block in zip(self._pileups, blocks, strict=False):
            pileup.add(block)

    def finish(self) -> None:
        summaries = zip(self._outputs.out_summary, self._pileups, self._models, strict=False)
        for path, pileup, model in summaries:
            with table_file(path) as append:
                for counted in pileup.blocks():
                    append(summary_columns(counted, model, self._references, pileup.is_marked))
        beds = zip(self._outputs.out_bedmethyl, self._pileups, self._models, strict=False)
        for path, pileup, model in beds:
            if not model.tagging.mod_codes:
                log.info("%s has no modification codes, so its bedMethyl is empty", model.name)
            with text_file(path, has_header=False) as append:
                for counted in pileup.blocks() if model.tagging.mod_codes else ():
                    append(bedmethyl_columns(counted, model, self._references))
