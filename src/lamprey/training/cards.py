"""Which GPUs torch can train on, and which of them a job takes."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from lamprey.common.locks import sole_writer
from lamprey.common.progress import log
from lamprey.errors import LampreyError
from lamprey.settings.training import Hardware

# The compute capability below which CUDA 13 builds no kernels.
OLDEST_IN_CUDA_13 = (7, 5)


@dataclass(frozen=True)
class Card:
    index: int
    name: str
    uuid: str
    capability: tuple[int, int]

    def runs(self, builds: Sequence[str]) -> bool:
        """Whether it runs kernels built for any of these targets, such as `sm_80`.

        `sm_` code serves later cards of the same major version, and `compute_` code all later ones.
        """
        targets = (re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", build) for build in builds)
        return any(
            (int(target[2]), int(target[3])) <= self.capability
            and (target[1] == "compute" or int(target[2]) == self.capability[0])
            for target in filter(None, targets)
        )

    def remedy(self) -> str:
        major, minor = self.capability
        backend = "cu126" if self.capability < OLDEST_IN_CUDA_13 else "auto"
        return (
            f"this torch has no kernels for the {self.name} (compute capability {major}.{minor}); "
            f"get one that does with: uv pip install --reinstall torch --torch-backend {backend}"
        )


def visible_cards() -> list[Card]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    found = enumerate(map(torch.cuda.get_device_properties, range(count)))
    return [Card(at, card.name, str(card.uuid), (card.major, card.minor)) for at, card in found]


def usable_cards(hardware: Hardware, cards: Sequence[Card], builds: Sequence[str]) -> list[Card]:
    """Returns the cards that the job may take, or none if it is to train on the CPU."""
    usable = [card for card in cards if card.runs(builds)]
    remedy = next((card.remedy() for card in cards if card not in usable), None)
    if hardware.device == "auto" and not usable:
        if remedy:
            log.warning("training on the CPU, because %s", remedy)
        return []
    if len(usable) < hardware.ranks:
        remedy = remedy or "install a CUDA build of torch and run where the GPUs are"
        raise LampreyError(
            f"training is to use {hardware.ranks} CUDA GPU(s), and torch finds {len(usable)}; "
            f"{remedy}, or train on the CPU"
        )
    return usable


@contextmanager
def least_busy(cards: Sequence[Card], count: int) -> Iterator[tuple[Card, ...]]:
    """Takes the cards on which the fewest of this user's jobs are training.

    A job holds a numbered seat on each of its cards. Low seats fill first, across all the cards.
    """
    seats = ((seat, card) for seat in itertools.count() for card in cards)
    taken: list[Card] = []
    with ExitStack() as held:
        while len(taken) < count:
            seat, card = next(seats)
            lock = Path(tempfile.gettempdir()) / f"lamprey.{os.getuid()}.{card.uuid}.{seat}"
            if card not in taken:
                with suppress(LampreyError):
                    held.enter_context(sole_writer(lock, "gpu"))
                    taken.append(card)
        yield tuple(taken)


@contextmanager
def taken_cards(hardware: Hardware) -> Iterator[tuple[int, ...]]:
    """Holds a GPU for each rank during the block, and gives their indices; none on the CPU."""
    cards = []
    if hardware.device != "cpu":
        cards = usable_cards(hardware, visible_cards(), torch.cuda.get_arch_list())
    with least_busy(cards, hardware.ranks if cards else 0) as taken:
        yield tuple(card.index for card in taken)
