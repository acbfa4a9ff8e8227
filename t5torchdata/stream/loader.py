"""`dataset.loader()`: batches, epochs and one state, with any number of workers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from t5torchdata.batching import Batch
from t5torchdata.errors import whole_number
from t5torchdata.rows import Rows
from t5torchdata.stream.ranks import Reader
from t5torchdata.stream.shared import Shared
from t5torchdata.stream.state import Position, from_state, to_state

if TYPE_CHECKING:
    from t5torchdata.stream.base import StreamDataset

Step = tuple[Rows, Any]


class _Steps(IterableDataset[Step]):
    """What workers run. Rows cross to the main process unpadded, at a quarter of the bytes."""

    def __init__(self, dataset: "StreamDataset", reader: Reader, start: Position | None) -> None:
        self._dataset, self._reader, self._start = dataset, reader, start
        self.shared = Shared()

    def __iter__(self) -> Iterator[Step]:
        info, plan = get_worker_info(), self._dataset.plan
        assert info is not None
        reader = self._reader._replace(worker=info.id)
        # A persistent worker resumes once, and starts later epochs from their beginning.
        start, self._start = self._start or Position(self.shared.epoch), None
        for rows, mark in plan.steps(
            start.progress or plan.begin(None, reader), reader, start.epoch
        ):
            yield Rows.join([rows]), mark


def _unchanged(item: Any) -> Any:
    return item


class Loader:
    """Each complete pass moves to the next epoch.

    Iterating again after a `break` restarts a finite epoch, and continues an endless stream.
    """

    def __init__(self, dataset: "StreamDataset", num_workers: int, options: dict[str, Any]) -> None:
        self.dataset = dataset
        self.num_workers = whole_number("num_workers", num_workers, minimum=0)
        if options.pop("batch_size", None) or options.pop("drop_last", False):
            raise ValueError("Give batch_size to the dataset. A loader neither batches nor drops.")
        if not options.get("in_order", True):
            raise ValueError("in_order=False would make the stream, and so resuming, unrepeatable.")
        self.pin_memory = options.pop("pin_memory", True) and torch.cuda.is_available()
        self._collate = options.pop("collate_fn", None) or _unchanged
        # Without a generator of its own, a DataLoader draws from torch's global one.
        self._options = {"generator": torch.Generator(), **options}
        self._dataloader = self._new_dataloader(None)  # Checks the options.
        self._has_started = False
        self._epoch_setting = dataset.epoch_setting
        self._position = dataset.loaded_position() or Position(dataset.epoch)
        self._is_resuming = self._position.progress is not None

    @property
    def epoch(self) -> int:
        if self._epoch_setting != self.dataset.epoch_setting:
            self._epoch_setting = self.dataset.epoch_setting
            self.set_epoch(self.dataset.epoch)
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """As for the dataset: a loaded state is kept unless `epoch` comes after its own."""
        epoch = whole_number("epoch", epoch, minimum=0)
        if epoch > self._position.epoch or (epoch < self._position.epoch and not self._is_resuming):
            self._position, self._is_resuming = Position(epoch), False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was yielded, whatever workers have read ahead."""
        epoch = self.epoch
        return to_state(replace(self._position, epoch=epoch), self.dataset.settings)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        position = from_state(state, self.dataset.settings)
        if position.progress is not None:
            self.dataset.plan.check(position.progress, self._reader())
        self._position, self._is_resuming = position, True
        self._epoch_setting = self.dataset.epoch_setting

    def __len__(self) -> int:
        return len(self.dataset)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        plan, reader, epoch = self.dataset.plan, self._reader(), self.epoch
        earlier = self._position.progress if self._is_resuming or plan.endless else None
        progress = plan.begin(earlier, reader)
        position = self._position = Position(epoch, earlier and progress)
        self.dataset.hand_over()
        if self.num_workers:
            steps = self._from_workers(position)
        else:
            steps = plan.steps(progress, reader, epoch)
        for rows, mark in steps:
            if self._position is not position:
                raise ValueError(
                    "The loader was iterated again, or given a state or an epoch, in the middle of "
                    "this iteration. To look at a batch meanwhile, make another dataset.loader()."
                )
            batch = self._collate(self.dataset.finish(rows, self.pin_memory))
            position.progress = progress = plan.advance(progress, mark, alone=False)
            self._is_resuming = False
            yield batch
        self.dataset.report()
        if self._position is position:
            self._position, self._is_resuming = Position(epoch + 1), False

    def _reader(self) -> Reader:
        return self.dataset.reader(workers=max(1, self.num_workers))

    def _new_dataloader(self, start: Position | None) -> DataLoader[Step]:
        steps = _Steps(self.dataset, self._reader(), start)
        options: dict[str, Any] = {
            "batch_size": None,
            "num_workers": self.num_workers,
            "collate_fn": _unchanged,
        }
        return DataLoader(steps, **options, **self._options)

    def _from_workers(self, start: Position) -> Iterator[Step]:
        can_reuse = self._has_started and self._dataloader.persistent_workers
        if start.progress is not None or not can_reuse:
            self._dataloader, self._has_started = self._new_dataloader(replace(start)), True
        assert isinstance(self._dataloader.dataset, _Steps)
        self._dataloader.dataset.shared.epoch = start.epoch
        return iter(self._dataloader)
