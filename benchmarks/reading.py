"""File formats, mixtures, ranks and resuming, on the native engine."""

import gzip
import itertools
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import peers
import pyarrow
import pyarrow.parquet
from harness import (
    CORES,
    ROUNDS,
    SHARDS,
    cores,
    dataset,
    documents,
    drain,
    fresh,
    jsonl,
    memory_mb,
    race,
    scratch,
    table,
    tokenise,
    write_shards,
)

from t5torchdata import Mixture, ShardInfo


def _converted(suffix: str, convert):
    folder = scratch() / suffix
    folder.mkdir(exist_ok=True)
    for index, path in enumerate(sorted(jsonl().iterdir())):
        convert(index, path.read_bytes(), folder / f"{index}.{suffix}")
    return folder


def _parquet(index, _, path) -> None:
    texts = pyarrow.table({"text": documents()[index::SHARDS]})
    pyarrow.parquet.write_table(texts, path, row_group_size=1000)


def sentences() -> list[str]:
    return [sentence for text in documents() for sentence in re.split(r"(?<=\.)\s", text)]


def peak_memory(shards: str) -> float:
    drain(dataset(shards))
    return memory_mb()


def formats() -> None:
    folders = {
        "JSON Lines": jsonl(),
        "gzip": _converted(
            "jsonl.gz", lambda _, data, path: path.write_bytes(gzip.compress(data, 6))
        ),
        "zstd": _converted(
            "jsonl.zst", lambda _, data, path: path.write_bytes(pyarrow.compress(data, "zstd"))
        ),
        "Parquet": _converted("parquet", _parquet),
        "one sentence a line, text": write_shards("sentences-txt", sentences(), "txt"),
        "one sentence a line, JSON": write_shards("sentences", sentences()),
    }
    seconds = race({name: lambda f=folder: drain(dataset(f)) for name, folder in folders.items()})
    table(
        ["format", "x JSON Lines"],
        [[name, seconds["JSON Lines"] / s] for name, s in seconds.items()],
    )
    many = write_shards("many-0", documents()[:1], count=1)
    for index in range(1, 10_000):
        (many / f"{index}.jsonl").write_bytes(b'{"text": "a"}\n')
    print(f"Construction over 10,000 shards: {race({'': lambda: dataset(many)})['']:.2f} s\n")
    whole = b"".join(path.read_bytes() for path in folders["gzip"].iterdir())
    rows = []
    for times in (2, 20):
        (path := scratch() / "large.jsonl.gz").write_bytes(whole * times)
        rows.append([f"{times} corpora in one gzip file", fresh(peak_memory, path)])
    table(["", "peak MB"], rows)


def endless(shards, rank: int, ranks: int, steps: int, start_at: float = 0) -> list[float]:
    shards = Mixture(shards, dict.fromkeys(shards, 1)) if isinstance(shards, dict) else shards
    batches = iter(dataset(shards, epochs=None, shard_info=ShardInfo(rank, ranks)))
    next(batches)
    time.sleep(max(0, start_at - time.time()))
    start, tokens = time.perf_counter(), 0
    for batch in itertools.islice(batches, steps):
        tokens += int(batch["inputs_mask"].numpy()[:, -1].sum()) * peers.WINDOW
    return [tokens / (time.perf_counter() - start) / 1e6, memory_mb()]


def pinned_rank(rank: int, ranks: int, start_at: float) -> float:
    os.sched_setaffinity(0, [CORES[rank]])
    return endless(jsonl(), rank, ranks, 1000, start_at)[0]


def pinned_tokenizer(rank: int, ranks: int, start_at: float) -> float:
    """Shows how far the machine itself scales."""
    os.sched_setaffinity(0, [CORES[rank]])
    tokenise(documents()[:10])
    time.sleep(max(0, start_at - time.time()))
    return 1 / race({"": lambda: tokenise(documents() * 7)}, 1)[""]


def mixtures() -> None:
    corpora = {
        str(n): write_shards(f"corpus-{n}", documents()[n % 10 :: 10], count=2) for n in range(100)
    }
    one, hundred = (max(fresh(endless, s, 0, 1, 500) for _ in range(2)) for s in (jsonl(), corpora))
    table(["endless", "Mtok/s", "peak MB"], [["one corpus", *one], ["a mixture of 100", *hundred]])


def ranks() -> None:
    def rate(work, count: int) -> float:
        start_at = time.time() + 8
        with cores(2), ThreadPoolExecutor(count) as pool:
            return sum(pool.map(lambda rank: fresh(work, rank, count, start_at), range(count)))

    jsonl()
    for name, work in [("An endless stream", pinned_rank), ("sentencepiece", pinned_tokenizer)]:
        rounds = [(rate(work, 1), rate(work, 2)) for _ in range(ROUNDS)]
        one, two = map(max, zip(*rounds, strict=True))
        print(f"{name} on two ranks: {two / one:.2f}x one rank\n")
    loader, states = dataset(jsonl(), 32, epochs=None).loader(), {}
    for step, _ in zip(range(1, 10_001), loader, strict=False):
        if step in (100, 10_000):
            states[step] = loader.state_dict()

    def resume(state) -> float:
        start, resumed = time.perf_counter(), dataset(jsonl(), 32, epochs=None).loader()
        resumed.load_state_dict(state)
        next(iter(resumed))
        return time.perf_counter() - start

    table(
        ["resume at step", "seconds"],
        [[step, min(map(resume, [s] * 3))] for step, s in states.items()],
    )
