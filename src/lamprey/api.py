"""Prepare and predict for notebooks: flags become keywords, and results stay in memory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import ValidationError

from lamprey.common.arrays import Array
from lamprey.common.messages import collected_warnings
from lamprey.corpus.store import TensorCorpus
from lamprey.errors import LampreyError
from lamprey.model.runtime import ModelFile
from lamprey.predict import passes
from lamprey.predict.outputs import Outputs
from lamprey.predict.scoring import Scoring
from lamprey.predict.suitability import require_same_chunks
from lamprey.reads.options import Labelling, PrepareOptions, start_sample
from lamprey.reads.preparation import Preparation
from lamprey.settings.base import Settings, Threads, explain, nearest
from lamprey.settings.calls import Calling
from lamprey.settings.flags import leaves, nest

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
Keywords = TypeVar("Keywords", bound=Settings)


class _ExtractKeywords(Settings):
    cutting: PrepareOptions
    labelling: Labelling


class _PredictKeywords(Settings):
    scoring: Scoring
    calling: Calling
    threads: Threads = 0


def extract(pod5: Paths, bam: Paths, **settings: Any) -> TensorCorpus:
    """Cuts the chunks that `lamprey prepare` would, into memory.

    The keywords are that command's flags, such as `motif="GTTCGA"`, `offset=2`, `reference=`,
    `levels=`, `window=(200, 200)`, `region=` and `label=`.
    """
    keywords = _parse(
        _ExtractKeywords, settings, {"pod5": pod5, "bam": bam}, without={"read_fates"}
    )
    sample = keywords.labelling.sample or keywords.cutting.files.bam[0].stem
    with TemporaryDirectory(prefix="lamprey-") as scratch, collected_warnings():
        labelling = keywords.labelling.model_copy(update={"sample": sample})
        preparation = Preparation(start_sample(keywords.cutting, labelling, Path(scratch)))
        parts = list(preparation.batches())
        manifest, _ = preparation.finish(is_shard=False)
    return TensorCorpus.from_chunks(parts, manifest)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A `model.onnx`."""

    _path: Path
    _opened: ModelFile

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        file = Path(path).expanduser().absolute()
        return cls(file, ModelFile.open(file))

    def __repr__(self) -> str:
        return f"<lamprey.Model {self._path}: {', '.join(self.classes)}>"

    @property
    def classes(self) -> tuple[str, ...]:
        """Returns the names of the classes, in the order of the columns of `probabilities`."""
        return self._opened.metadata.classes

    def predict(self, pod5: Paths, bam: Paths, **settings: Any) -> pd.DataFrame:
        """Returns the table that `lamprey predict` would write: one row for each site of each read.

        The keywords are that command's flags but for its outputs, such as `reference=`,
        `threshold=`, `bed=` and `region=`.
        """
        return _called([self._path], "out_table", pod5, bam, settings)

    def summary(self, pod5: Paths, bam: Paths, beside: Paths = (), **settings: Any) -> pd.DataFrame:
        """Returns the summary: each class's status and estimate at each position.

        The keywords are those of `predict`. The model files `beside` this one may restrict it, as
        a charging model does one of amino acids.
        """
        others = [beside] if isinstance(beside, str | PathLike) else beside
        return _called([self._path, *map(Path, others)], "out_summary", pod5, bam, settings)

    def probabilities(self, corpus: TensorCorpus, split: str | None = None) -> Array:
        """Returns float32 (chunks, classes), of all chunks or of those of `corpus.rows(split)`.

        The chunks must have been cut as the model's were.
        """
        require_same_chunks(self._path, self._opened.metadata, corpus.manifest, corpus)
        rows = corpus.rows(split) if split else np.arange(len(corpus))
        return self._opened.probabilities_in(corpus, rows)


def _called(
    models: Sequence[Path], output: str, pod5: Paths, bam: Paths, settings: dict[str, Any]
) -> pd.DataFrame:
    """Returns one of predict's outputs for the first of the models."""
    keywords = _parse(_PredictKeywords, settings, {"model": models, "pod5": pod5, "bam": bam})
    with TemporaryDirectory(prefix="lamprey-") as scratch:
        tables = [Path(scratch) / f"{number}.parquet" for number in range(len(models))]
        outputs = Outputs.model_validate({output: tables})
        passes.predict(keywords.scoring, keywords.calling, outputs, keywords.threads)
        return pd.read_parquet(tables[0])


def _parse(
    keywords: type[Keywords],
    settings: dict[str, Any],
    arguments: dict[str, Any],
    without: Collection[str] = (),
) -> Keywords:
    known = [key for key, _ in leaves(keywords) if key not in (*arguments, *without)]
    for key in settings:
        if key not in known:
            raise LampreyError(f"{key}: unknown keyword; {nearest(key, known)}")
    try:
        return keywords.model_validate(nest(keywords, settings | arguments))
    except ValidationError as error:
        raise LampreyError(explain(error, keywords, lambda keys: keys[-1])) from None
