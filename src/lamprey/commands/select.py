from typing import Annotated

from pydantic import Field

from lamprey.arms.records import Selection
from lamprey.arms.selection import select
from lamprey.arms.trained import open_arms
from lamprey.common.outputs import refuse_overwrite
from lamprey.common.progress import log
from lamprey.corpus.store import TensorCorpus
from lamprey.settings.base import Settings, UserPath
from lamprey.settings.flags import POSITIONAL

EXAMPLE = "lamprey select arms/trees arms/cnn --corpus corpus --out selection.json"


class Options(Settings):
    arms: Annotated[tuple[UserPath, ...], POSITIONAL] = Field(
        description="Folders written by train, all of one comparison."
    )
    corpus: UserPath = Field(description="The corpus that they were trained on.")
    like: UserPath | None = Field(
        None, description="For control sites: take the arms that this selection chose."
    )
    out: UserPath = Field(description="The JSON file to write.")


def run(options: Options) -> None:
    refuse_overwrite([options.out], [options.like])
    corpus = TensorCorpus.open(options.corpus)
    like = Selection.load(options.like) if options.like else None
    selection = select(open_arms(options.arms, corpus), corpus, options.out.parent, like)
    selection.save(options.out)
    names = " and ".join(candidate.name for candidate in selection.candidates if candidate.weight)
    log.info("chose %s. %s", names, selection.reason)
