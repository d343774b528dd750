from typing import Annotated

from pydantic import Field

from lamprey.corpus.store import TensorCorpus
from lamprey.flags import POSITIONAL
from lamprey.model.records import HISTORY_FILE
from lamprey.settings.base import Seed, Settings, Several, Threads, UserPath
from lamprey.settings.training import Arm, Hardware
from lamprey.storage import refuse_overwrite, whole_folder
from lamprey.training.arm import train_arm
from lamprey.training.task import Job, Task

EXAMPLE = """lamprey train corpus --model cnn --out arms/cnn
lamprey train corpus --classes '{"uncharged": ["none"], "charged": ["ala", "gly"]}' \\
    --model trees --out arms/trees"""


class Options(Settings):
    corpus: Annotated[UserPath, POSITIONAL] = Field(description="The output of `lamprey merge`.")
    classes: dict[str, Several[str]] = Field(
        {}, description="Each class with its labels. Default: one class a label."
    )
    arm: Arm
    hardware: Hardware
    seed: Seed = 1
    threads: Threads = 0
    checkpoint: UserPath | None = Field(
        None, description="Kept until training ends, to resume from. Default: OUT.checkpoint."
    )
    out: UserPath = Field(description="The arm's folder to write; its name is the arm's.")


def run(options: Options) -> None:
    out = options.out.resolve()
    checkpoint = options.checkpoint or out.with_name(f"{out.name}.checkpoint")
    refuse_overwrite([out, checkpoint], [options.corpus, options.arm.network.start_from])
    task = Task.of(TensorCorpus.open(options.corpus), options.classes, options.arm, options.seed)
    with whole_folder(options.out, HISTORY_FILE) as folder:
        train_arm(task, Job(options.hardware, options.threads, checkpoint), folder)
    if options.arm.info.network:
        checkpoint.unlink()
