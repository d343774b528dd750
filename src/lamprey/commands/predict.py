from pydantic import Field

from lamprey.predict.settings import Calling, Outputs, Scoring
from lamprey.settings.base import Settings, Threads, UserPath

EXAMPLE = """lamprey predict --model model.onnx --pod5 run/ --bam aligned.bam \\
    --out-bam calls.bam --out-table calls.tsv.gz --out-summary summary.tsv"""


class Options(Settings):
    scoring: Scoring
    calling: Calling
    outputs: Outputs
    out_calls: UserPath | None = Field(None, description="A folder of calls for `lamprey gather`.")
    shard: bool = Field(False, description="One shard of a sample: gather judges the joint yield.")
    threads: Threads = 0
