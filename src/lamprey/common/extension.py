"""Loads the Rust extension, and refuses one that was built from other sources."""

import zlib
from pathlib import Path

from lamprey.errors import LampreyError
from lamprey.version import VERSION

__all__ = ["native"]

REMEDY = "rebuild the extension with `make install`, or install lamprey again"

try:
    import lamprey._native as native
except ImportError as error:
    raise LampreyError(f"the Rust extension does not load ({error}); {REMEDY}") from error


def verify(rust_folder: Path) -> None:
    """Refuses an extension of another version, or built from other Rust sources.

    An installed package has no sources beside it, so there the version alone tells.
    """
    sources = list(rust_folder.glob("*/src/**/*.rs"))
    checksum = 0
    for source in sources:
        checksum ^= zlib.crc32(source.read_bytes())
    if native.VERSION != VERSION or (sources and str(checksum) != native.SOURCE_CHECKSUM):
        raise LampreyError(f"{native.__file__}: built from other sources than these; {REMEDY}")


verify(Path(__file__).parents[3] / "rust")
