from pydantic import Field

from lamprey.model.export import export
from lamprey.model.metrics import Metrics
from lamprey.model.records import Calibration
from lamprey.model.trained import ChosenFiles
from lamprey.progress import log
from lamprey.settings.base import Settings, UserPath
from lamprey.settings.calls import Tagging
from lamprey.storage import refuse_overwrite, whole_file

EXAMPLE = """lamprey export --selection selection.json --calibration calibration.json \\
    --metrics metrics.json --corpus corpus --out model.onnx"""


class Options(Settings):
    chosen: ChosenFiles
    calibration: UserPath = Field(description="The output of `lamprey calibrate`.")
    metrics: UserPath = Field(description="The output of `lamprey evaluate`.")
    tagging: Tagging
    out: UserPath = Field(
        description="The ONNX file to write. Its contract goes beside it as JSON."
    )


def run(options: Options) -> None:
    beside = options.out.with_suffix(".json")
    inputs = [options.chosen.selection, options.calibration, options.metrics]
    refuse_overwrite([options.out, beside], inputs)
    calibration, metrics = Calibration.load(options.calibration), Metrics.load(options.metrics)
    with whole_file(options.out) as partial:
        export(options.chosen.open(), calibration, metrics, options.tagging, partial).save(beside)
    log.info("wrote %s; it agrees with the trained model on real chunks", options.out)
