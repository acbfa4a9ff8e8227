"""Which rank and worker this is."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from t5torchdata.errors import whole_number


@dataclass(frozen=True)
class ShardInfo:
    """This process is data-parallel rank `index` of `num_shards`."""

    index: int
    num_shards: int

    def __post_init__(self) -> None:
        if whole_number("index", self.index, 0) >= whole_number("num_shards", self.num_shards):
            raise ValueError(f"{self} is out of range: index counts from 0 to num_shards - 1.")


class Reader(NamedTuple):
    """One process's part in an iteration."""

    rank: int
    ranks: int
    worker: int
    workers: int
    batch_size: int  # For one rank.

    @property
    def global_batch(self) -> int:
        return self.ranks * self.batch_size

    def share(self, rows: int) -> range:
        """This rank's part of a global batch of `rows`. A short one is spread evenly."""
        each, extra = divmod(rows, self.ranks)
        start = self.rank * each + min(self.rank, extra)
        return range(start, start + each + (self.rank < extra))


def explicit_shard(shard_info: Any) -> ShardInfo | None:
    if shard_info is None or shard_info == "auto":
        return None
    if not hasattr(shard_info, "num_shards"):
        raise ValueError(f'shard_info must be a ShardInfo, "auto" or None, not {shard_info!r}.')
    return ShardInfo(shard_info.index, shard_info.num_shards)


def launched_shard() -> ShardInfo:
    """From torch.distributed, else from torchrun's variables."""
    from torch import distributed

    if distributed.is_available() and distributed.is_initialized():
        return ShardInfo(distributed.get_rank(), distributed.get_world_size())
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return ShardInfo(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return ShardInfo(0, 1)
