"""Plans divide a stream between ranks and workers, and say how far they have got."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from t5torchdata.rows import Rows
from t5torchdata.stream.pages import Feed, PageSource
from t5torchdata.stream.ranks import Reader
from t5torchdata.tf.isolation import fork_safe

logger = logging.getLogger(__name__)
Progress = dict[str, Any]  # Plain data, replaced and never changed.


class Plan(Protocol):
    @property
    def endless(self) -> bool: ...

    @property
    def total_rows(self) -> int | None:
        """Of one iteration over all ranks, where that is known without reading."""

    def check(self, progress: Progress, reader: Reader) -> None:
        """Raise ValueError unless `reader` can go on from `progress`."""

    def begin(self, progress: Progress | None, reader: Reader) -> Progress:
        """The progress at which an iteration starts, fresh or resumed."""

    def steps(self, progress: Progress, reader: Reader, epoch: int) -> Iterator[tuple[Rows, Any]]:
        """The reader's rows for each step, possibly none, with a mark for `advance`."""

    def advance(self, progress: Progress, mark: Any, alone: bool) -> Progress:
        """After a step. `alone` is for a worker that sees no other worker's marks."""


@dataclass(frozen=True)
class SequentialPlan:
    """For streams that have to be computed in order.

    Ranks or workers that are not `split` compute the same stream, and each keeps its own rows. That
    is how ranks get equal steps from a finite stream without talking to each other.
    """

    source: PageSource
    endless: bool
    split_ranks: bool
    split_workers: bool = True
    total_rows = None

    def _layout(self, reader: Reader) -> dict[str, int]:
        if self.split_ranks:
            sizes = {"world size": reader.ranks, "batch_size": reader.batch_size}
        else:
            sizes = {"global batch size": reader.global_batch}
        return sizes | {"num_workers": reader.workers}

    def check(self, progress: Progress, reader: Reader) -> None:
        changed = [
            f"{name} was {progress['layout'][name]} and is now {size}"
            for name, size in self._layout(reader).items()
            if size and size != progress["layout"][name]
        ]
        if changed:
            raise ValueError(
                f"This state cannot resume here: {'; '.join(changed)}. Use the values it was saved "
                "with, where no workers count as 1. Only a prepared corpus resumes on any."
            )

    def begin(self, progress: Progress | None, reader: Reader) -> Progress:
        rank = reader.rank if self.split_ranks else 0
        if progress is None:
            return {"layout": self._layout(reader), "rank": rank, "next_worker": 0, "workers": {}}
        self.check(progress, reader)
        if progress["rank"] == rank:
            return progress
        logger.warning(
            "Rank %d was given the state of rank %d, so it resumes by counting forward from the "
            "start. Save a state for each rank to resume at once.",
            *(rank, progress["rank"]),
        )
        workers = {
            worker: {
                "cursor": None,
                "offset": at["steps"] * reader.batch_size,
                "steps": at["steps"],
            }
            for worker, at in progress["workers"].items()
        }
        return progress | {"rank": rank, "workers": workers}

    def steps(self, progress: Progress, reader: Reader, epoch: int) -> Iterator[tuple[Rows, Any]]:
        # A DataLoader always starts at its worker 0, which takes the part of the one that is next.
        worker = (reader.worker + progress["next_worker"]) % reader.workers
        index, count = (worker, reader.workers) if self.split_workers else (0, 1)
        if self.split_ranks:
            index, count = index * reader.ranks + reader.rank, count * reader.ranks
        size = reader.batch_size if self.split_ranks else reader.global_batch
        others_step = 0 if self.split_workers else size
        saved = progress["workers"].get(str(worker))
        at = saved or {"cursor": None, "offset": worker * others_step, "steps": 0}
        cursor, steps = at["cursor"], at["steps"]
        pages = partial(self.source.pages, index, count, epoch, cursor)
        opened = fork_safe(pages) if self.source.needs_tensorflow else pages()
        feed = Feed(opened, cursor, at["offset"], resumed=saved is not None)
        while rows := feed.take(size):
            feed.offset += (reader.workers - 1) * others_step
            steps += 1
            moved: dict[str, Any] = {"offset": feed.offset, "steps": steps}
            if feed.cursor is not cursor:  # It can be large, so it is sent only when it changes.
                cursor = moved["cursor"] = feed.cursor
            if not self.split_ranks and reader.ranks > 1:
                share = reader.share(len(rows))
                rows = rows[share.start : share.stop]
            yield rows, (worker, moved)

    def advance(self, progress: Progress, mark: Any, alone: bool) -> Progress:
        worker, moved = mark
        at = progress["workers"].get(str(worker), {"cursor": None}) | moved
        progress = progress | {"workers": progress["workers"] | {str(worker): at}}
        if not alone:
            progress["next_worker"] = (worker + 1) % progress["layout"]["num_workers"]
        return progress
