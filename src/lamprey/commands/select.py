from typing import Annotated

from pydantic import Field

from lamprey.corpus.store import TensorCorpus
from lamprey.flags import POSITIONAL
from lamprey.model.records import Selection
from lamprey.model.selection import select
from lamprey.model.trained import open_rivals
from lamprey.progress import log
from lamprey.settings.base import Settings, UserPath
from lamprey.storage import refuse_overwrite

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
    selection = select(open_rivals(options.arms, corpus), corpus, options.out.parent, like)
    selection.save(options.out)
    names = " and ".join(own.name for own in selection.candidates if own.weight)
    log.info("chose %s. %s", names, selection.reason)
