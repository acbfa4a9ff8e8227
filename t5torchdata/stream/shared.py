"""What a dataset and its copies in DataLoader workers have to tell each other."""

from typing import Any

import torch

_FIELDS = 6
_WORKER_SLOTS = 256


class _Slot:
    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, shared: "Shared", owner: type) -> int:
        return int(shared.memory[self._index])

    def __set__(self, shared: "Shared", value: int) -> None:
        shared.memory[self._index] = value


class Shared:
    """Numbers in shared memory, so that persistent workers see them change."""

    epoch = _Slot(0)
    iterated_elsewhere = _Slot(1)  # By workers or a loader, which keep the position themselves.
    accelerate_ranks = _Slot(2)
    accelerate_batch_size = _Slot(3)
    loaded_state = _Slot(4)  # Identifies the state that was last loaded outside a worker.
    epoch_changes = _Slot(5)

    def __init__(self) -> None:
        self.memory = torch.zeros(_FIELDS + 2 * _WORKER_SLOTS, dtype=torch.int64, device="cpu")
        self.memory.share_memory_()  # type: ignore[no-untyped-call]

    def claim(self, state: int, worker: int) -> bool:
        """Whether `worker` has yet to resume from `state`: it applies to one iteration only."""
        slot = _FIELDS + worker % _WORKER_SLOTS
        unclaimed, self.memory[slot] = int(self.memory[slot]) != state, state
        return unclaimed

    def note_served(self, items: int, worker: int) -> None:
        self.memory[_FIELDS + _WORKER_SLOTS + worker % _WORKER_SLOTS] = items

    def take_served(self) -> list[int]:
        """How many items each worker has served in a complete iteration since the last call."""
        served = self.memory[_FIELDS + _WORKER_SLOTS :].tolist()
        self.memory[_FIELDS + _WORKER_SLOTS :] = 0
        return served

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.memory = state["memory"].share_memory_()
