"""Where each result lies. The names in braces are Snakemake's wildcards."""

from pathlib import Path


class ModelLayout:
    """A corpus and the models that train on it, at the sites or at the control sites."""

    def __init__(self, root: Path) -> None:
        self.prepared = f"{root}/prepared/{{sample}}/{{shard}}"
        self.corpus = f"{root}/corpus"
        folder = f"{root}/models/{{comparison}}"
        self.arm = f"{folder}/arms/{{arm}}"
        # No rule declares it, because Snakemake deletes a job's outputs before a retry.
        self.checkpoint = f"{root}/checkpoints/{{comparison}}/{{arm}}.safetensors"
        self.selection = f"{folder}/selection.json"
        self.calibration = f"{folder}/calibration.json"
        self.metrics = f"{folder}/metrics.json"
        self.scores = f"{folder}/scores.parquet"
        self.model = f"{folder}/model.onnx"
        self.contract = f"{folder}/model.json"


class Layout(ModelLayout):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.root = root
        self.control = ModelLayout(root / "control")
        self.check = f"{root}/checks/{{sample}}.json"
        self.checks_passed = f"{root}/checks/passed"
        self.levels = f"{root}/levels.json"
        self.shards = f"{root}/shards/{{sample}}"
        self.filtered = f"{root}/filtered/{{sample}}/{{shard}}.pod5"
        self.calls = f"{root}/calls/{{sample}}/{{shard}}"
        self.predictions = f"{root}/predictions/{{sample}}"
        self.report = f"{root}/report.html"
        self.table = f"{root}/comparisons.tsv"

    def log(self, job: str) -> str:
        return f"{self.root}/logs/{job}.log"

    def benchmark(self, job: str) -> str:
        return f"{self.root}/benchmarks/{job}.tsv"


def shard_names(count: int) -> list[str]:
    return [f"{number}of{count}" for number in range(1, count + 1)]
