from contextlib import nullcontext

from pydantic import Field

from lamprey.arms.records import HISTORY_FILE
from lamprey.common.locks import sole_writer
from lamprey.common.outputs import refuse_overwrite, whole_folder
from lamprey.errors import LampreyError
from lamprey.settings.base import Settings, UserPath
from lamprey.training.arm import checkpoints, train_arm
from lamprey.training.task import Job, TrainOptions

EXAMPLE = """lamprey train corpus --model cnn --out arms/cnn
lamprey train corpus --classes '{"uncharged": ["none"], "charged": ["ala", "gly"]}' \\
    --model trees --out arms/trees"""


class Options(Settings):
    training: TrainOptions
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
    job = Job(training.hardware, training.threads, checkpoint)
    # Only a network keeps a checkpoint.
    keeps_checkpoint = training.arm.is_network
    with sole_writer(checkpoint.resolve(), "training") if keeps_checkpoint else nullcontext():
        with whole_folder(options.out, HISTORY_FILE) as folder:
            train_arm(task, job, folder)
        for path in checkpoints(task, job) if keeps_checkpoint else ():
            path.unlink()
