"""A network's training state, in one file that survives a killed job."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lamprey.errors import LampreyError
from lamprey.model.records import Epoch
from lamprey.progress import log
from lamprey.storage import Document, whole_file

KEY = "lamprey"

Tensors = dict[str, Tensor]


class Position(Document):
    """How far training has come."""

    FORMAT: ClassVar[str] = "lamprey checkpoint"

    fingerprint: str
    epochs: tuple[Epoch, ...] = ()
    # Of the epoch under way.
    steps: int = 0
    loss_sum: float = 0.0


@dataclass(frozen=True, eq=False)
class Checkpoint:
    position: Position
    parts: dict[str, Tensors]

    def save(self, path: Path) -> None:
        flat = {
            f"{part}/{name}": tensor.detach().cpu().contiguous()
            for part, tensors in self.parts.items()
            for name, tensor in tensors.items()
        }
        with whole_file(path) as partial:
            partial.write_bytes(save(flat, {KEY: self.position.to_json()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        parts: dict[str, Tensors] = {}
        with safe_open(path, "pt") as stored:
            position = Position.from_json((stored.metadata() or {}).get(KEY, ""), path)
            for key in stored.keys():  # noqa: SIM118 (not a dict)
                part, name = key.split("/", 1)
                parts.setdefault(part, {})[name] = stored.get_tensor(key).clone()
        return cls(position, parts)


def resumable(path: Path, fingerprint: str) -> Checkpoint | None:
    if not path.is_file():
        return None
    try:
        checkpoint = Checkpoint.load(path)
    except SafetensorError as error:
        raise LampreyError(f"{path}: not a checkpoint ({error}); remove it to train anew") from None
    if checkpoint.position.fingerprint != fingerprint:
        log.warning("%s: made with other settings or data, so training starts anew", path)
        return None
    return checkpoint
