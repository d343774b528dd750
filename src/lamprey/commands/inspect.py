from typing import Annotated

from pydantic import Field

from lamprey.report.inspect import describe
from lamprey.settings.base import Settings, UserPath
from lamprey.settings.flags import POSITIONAL

EXAMPLE = "lamprey inspect results/models/all/model.onnx"


class Options(Settings):
    path: Annotated[UserPath, POSITIONAL] = Field(
        description="A corpus folder, leech's .npz, a trained arm's folder, or a model's .onnx."
    )


def run(options: Options) -> None:
    print(describe(options.path))
