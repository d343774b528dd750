"""A file that holds its own checksum, so that a flipped bit anywhere in it is noticed."""

import hashlib
import re
from pathlib import Path

from lamprey.errors import LampreyError

# The key in a file's metadata. Its value is the SHA-256 of the file with `BLANK` in that place.
CHECKSUM_KEY = "lamprey_sha256"
BLANK = "0" * 64
# Between key and value stand two bytes in ONNX, and three in the JSON of safetensors.
_ENTRY = re.compile(CHECKSUM_KEY.encode() + rb'(?:\x12\x40|":")(.{64})', re.DOTALL)


def sealed(data: bytes) -> bytes:
    """Returns a file's bytes with its blank checksum filled in."""
    entry = _ENTRY.search(data)
    assert entry is not None
    return data[: entry.start(1)] + _checksum(data, entry) + data[entry.end(1) :]


def require_intact(data: bytes, path: Path, remedy: str) -> None:
    """Refuses a file that does not match its checksum. Those of release 0.1.0 have none."""
    entry = _ENTRY.search(data)
    if entry and entry[1] != _checksum(data, entry):
        raise LampreyError(f"{path}: damaged or edited (it fails its checksum); {remedy}")


def _checksum(data: bytes, entry: re.Match[bytes]) -> bytes:
    blanked = data[: entry.start(1)] + BLANK.encode() + data[entry.end(1) :]
    return hashlib.sha256(blanked).hexdigest().encode()
