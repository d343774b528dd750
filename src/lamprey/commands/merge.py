from typing import Annotated

from pydantic import Field

from lamprey.corpus.manifest import MANIFEST_FILE
from lamprey.corpus.merge import merge
from lamprey.corpus.split import Splitting
from lamprey.corpus.store import TensorCorpus
from lamprey.flags import POSITIONAL
from lamprey.settings.base import Seed, Settings, UserPath
from lamprey.settings.split import Pins, SplitSettings
from lamprey.storage import refuse_overwrite, whole_folder

EXAMPLE = "lamprey merge prepared/wt prepared/mutant --out corpus"


class Options(Settings):
    corpora: Annotated[tuple[UserPath, ...], POSITIONAL] = Field(
        description="Folders written by prepare, or leech's .npz files."
    )
    split: SplitSettings
    pins: Pins
    split_like: UserPath | None = Field(None, description="A corpus whose split its reads keep.")
    seed: Seed = 1
    out: UserPath = Field(description="The corpus folder to write.")


def run(options: Options) -> None:
    refuse_overwrite([options.out], [*options.corpora, options.split_like])
    like = TensorCorpus.open(options.split_like) if options.split_like else None
    splitting = Splitting(options.split, options.pins, options.seed, like)
    with whole_folder(options.out, MANIFEST_FILE) as folder:
        merge(options.corpora, splitting, folder)
