"""The `prepare` stage. It imports numpy and pyarrow only once the extractor has started."""

from pydantic import Field

from lamprey.common.outputs import refuse_overwrite, whole_folder
from lamprey.corpus.manifest import MANIFEST_FILE
from lamprey.errors import LampreyError
from lamprey.reads.options import Labelling, PrepareOptions, start_sample
from lamprey.settings.base import UserPath
from lamprey.settings.chunks import StoreMaps
from lamprey.settings.flags import Command


class PrepareCommand(Command):
    """
    lamprey prepare --pod5 wt.pod5 --bam wt.bam --motif GTTCGA --offset 2 \\
        --label wt --reference ref.fa --out prepared/wt
    """

    cutting: PrepareOptions
    labelling: Labelling
    maps: StoreMaps = True
    shard: bool = Field(False, description="One shard of a sample: merge judges their joint yield.")
    out: UserPath = Field(description="The corpus folder to write.")

    def run(self) -> None:
        cutting, labelling = self.cutting, self.labelling
        if not (labelling.label or labelling.read_labels):
            raise LampreyError("the reads have no label; give --label or --read-labels")
        refuse_overwrite([self.out], [*cutting.inputs, labelling.read_labels])
        sample = labelling.sample or self.out.resolve().name
        with whole_folder(self.out, MANIFEST_FILE) as folder:
            started = start_sample(cutting, labelling.model_copy(update={"sample": sample}), folder)
            # numpy and pyarrow load while the extractor's threads read the BAM.
            from lamprey.reads.preparation import Preparation

            Preparation(started).write(folder, stores_maps=self.maps, is_shard=self.shard)
