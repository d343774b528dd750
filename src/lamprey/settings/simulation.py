"""The size and difficulty of a simulated experiment."""

from pydantic import Field

from lamprey.settings.base import Settings, Share, added


class Simulation(Settings):
    reads: int = Field(1000, ge=1, le=1_000_000, description="Reads in each sample.")
    effect: float = Field(
        1.0,
        ge=0,
        le=5,
        description="How strongly an amino acid changes the signal; 0 is not at all.",
    )
    replicates: int = added(
        0, ge=0, le=100, description="Further samples for each of the conditions fed and starved."
    )
    purity: Share = added(
        1.0, gt=0, description="The share of an ala or gly sample's reads that are truly charged."
    )
    barcoded: bool = added(False, description="Put all samples in one run, each with a barcode.")
