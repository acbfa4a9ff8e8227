"""Recognises accelerate, which divides an IterableDataset between ranks by itself.

A dataset that also divided its stream would lose all but one rank's part, and accelerate has no
way to opt out. So under accelerate the dataset serves the whole stream.
"""

import inspect
import itertools
import traceback
from collections.abc import Iterable
from typing import Any, NamedTuple

from t5torchdata.batching import Batch, BatchFormat
from t5torchdata.rows import Rows
from t5torchdata.stream.ranks import Reader

_FRAMES_SEARCHED = 14


class Accelerated(NamedTuple):
    ranks: int
    batch_size: int  # Of accelerate's DataLoader, or 0 if it takes the dataset's batches.

    def items(
        self, rows: Rows, batch_format: BatchFormat, own_batch_size: int | None
    ) -> list[Batch]:
        """Each rank's batch in turn, all full: accelerate drops or repeats rows of short ones."""
        size = self.batch_size or own_batch_size or 1
        items: list[Batch] = []
        for rank in range(self.ranks):
            share = Reader(rank, self.ranks, 0, 1, size).share(len(rows))
            batch = batch_format(batch_format.filled(rows[share.start : share.stop], size))
            examples = ({name: ids[row] for name, ids in batch.items()} for row in range(size))
            items.extend([batch] if own_batch_size else examples)
        return items


class Skipping(NamedTuple):
    """How the stock Trainer resumes: accelerate drops the first `steps` of an iteration."""

    steps: int = 0
    items_per_step: int = 1

    def check(self, items_by_worker: Iterable[int]) -> None:
        """After the iteration. Trainer would go on from the start of the second epoch."""
        served = sum(-(-items // self.items_per_step) for items in items_by_worker)
        if 0 < served < self.steps:
            raise ValueError(
                f"Resuming skips {self.steps} batches, but an epoch has only {served}, so text "
                "would repeat: without a length, Trainer forgets which epoch it was in. Use "
                "T5Trainer, epochs=None or a prepared corpus."
            )


def calling_accelerate() -> Accelerated | None:
    """How accelerate will divide the stream, if one of its loaders is among the callers."""
    for caller in _calling_loaders():
        if vars(caller).get("use_stateful_dataloader"):
            # It starts workers before we can tell them, and saves a position that is a batch ahead.
            raise ValueError(
                "accelerate's use_stateful_dataloader=True would lose text. Iterate "
                "dataset.loader() without accelerator.prepare, and save its state_dict()."
            )
        if type(caller).__name__ == "DataLoaderDispatcher":
            return Accelerated(caller.state.num_processes, caller.batch_size or 0)
        if type(caller).__name__ == "IterableDatasetShard":
            return Accelerated(caller.num_processes, caller.batch_size or 0)
    return None


def accelerate_skipping() -> Skipping:
    for caller in _calling_loaders():
        if steps := vars(caller).get("skip_batches"):
            ranks, _ = calling_accelerate() or (1, 0)
            return Skipping(steps, ranks * (caller.batch_size or 1))
    return Skipping()


def _calling_loaders() -> list[Any]:
    frames = itertools.islice(traceback.walk_stack(inspect.currentframe()), _FRAMES_SEARCHED)
    return [
        frame.f_locals["self"]
        for frame, _ in frames
        if frame.f_globals.get("__name__") == "accelerate.data_loader" and "self" in frame.f_locals
    ]
