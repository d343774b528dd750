"""The size and difficulty of a simulated experiment."""

from pydantic import Field

from lamprey.settings.base import Settings


class Simulation(Settings):
    reads: int = Field(1000, ge=1, le=1_000_000, description="Reads in each sample.")
    effect: float = Field(
        1.0,
        ge=0,
        le=5,
        description="How strongly an amino acid changes the signal; 0 is not at all.",
    )
