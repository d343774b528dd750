from pydantic import Field

from lamprey.errors import LampreyError
from lamprey.model.records import HISTORY_FILE
from lamprey.settings.base import Settings, UserPath
from lamprey.storage import refuse_overwrite, whole_folder
from lamprey.training.arm import train_arm
from lamprey.training.task import Job, Training

EXAMPLE = """lamprey train corpus --model cnn --out arms/cnn
lamprey train corpus --classes '{"uncharged": ["none"], "charged": ["ala", "gly"]}' \\
    --model trees --out arms/trees"""


class Options(Settings):
    training: Training
    checkpoint: UserPath | None = Field(
        None, description="Kept until training ends, to resume from. Default: OUT.checkpoint."
    )
    out: UserPath = Field(description="The arm's folder to write; its name is the arm's.")


def run(options: Options) -> None:
    out = options.out.resolve()
    checkpoint = options.checkpoint or out.with_name(f"{out.name}.checkpoint")
    training = options.training
    refuse_overwrite([out, checkpoint], [training.corpus, training.arm.network.start_from])
    if out in checkpoint.resolve().parents:
        raise LampreyError(f"{checkpoint}: lies in the output folder, which is replaced; move it")
    task = training.task()
    with whole_folder(options.out, HISTORY_FILE) as folder:
        train_arm(task, Job(training.hardware, training.threads, checkpoint), folder)
    if training.arm.info.network:
        checkpoint.unlink()
