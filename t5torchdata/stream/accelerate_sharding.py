"""Recognises accelerate, which divides an IterableDataset between ranks by itself.

A dataset that also divided its stream would lose all but one rank's part, and accelerate has no
way to opt out. So under accelerate the dataset serves the whole stream.
"""

import inspect
from typing import NamedTuple

_FRAMES_SEARCHED = 12


class Accelerated(NamedTuple):
    ranks: int
    batch_size: int  # Of accelerate's DataLoader, or 0 if it takes the dataset's batches.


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
