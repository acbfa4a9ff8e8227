"""Recognises accelerate, which divides an IterableDataset between ranks by itself.

A dataset that also divided its stream would lose all but one rank's part, and accelerate has no
way to opt out. So under accelerate the dataset serves the whole stream.
"""

import inspect
from typing import NamedTuple

from t5torchdata.batching import Batch, BatchFormat
from t5torchdata.rows import Rows
from t5torchdata.stream.ranks import Reader

_FRAMES_SEARCHED = 12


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


def calling_accelerate() -> Accelerated | None:
    """How accelerate will divide the stream, if one of its loaders is among the callers."""
    frame = inspect.currentframe()
    for _ in range(_FRAMES_SEARCHED):
        if frame is None:
            break
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            caller = frame.f_locals.get("self")
            if caller is not None and type(caller).__name__ == "DataLoaderDispatcher":
                return Accelerated(caller.state.num_processes, caller.batch_size or 0)
            if caller is not None and type(caller).__name__ == "IterableDatasetShard":
                return Accelerated(caller.num_processes, caller.batch_size or 0)
        frame = frame.f_back
    return None
