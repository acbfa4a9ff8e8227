"""Runs one function over many items: here, on all cores, or on a Ray cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from t5torchdata.cores import available_cores
from t5torchdata.errors import MissingPackage, whole_number

Result = TypeVar("Result")


def process_count(processes: int | None) -> int:
    return available_cores() if processes is None else whole_number("processes", processes)


def in_threads(
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], threads: int
) -> Iterator[Result]:
    """For work that releases the GIL. After an error, jobs that have not started never do."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda job: function(*job), jobs)


def on_cores(
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], processes: int
) -> Iterator[Result]:
    """Results as they finish. joblib's processes neither fork nor import the caller's script."""
    if min(processes, len(jobs)) <= 1:
        return (function(*job) for job in jobs)
    import joblib

    pool = joblib.Parallel(min(processes, len(jobs)), return_as="generator_unordered", batch_size=1)
    return pool(joblib.delayed(function)(*job) for job in jobs)


def on_ray(
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], address: str
) -> Iterator[Result]:
    """Results as they finish. Ray runs a job again if its worker dies."""
    try:
        import ray
    except ImportError as error:
        raise MissingPackage(
            'Ray is not installed. Run `pip install ".[ray]"` in the clone.'
        ) from error
    connects = not ray.is_initialized()
    if connects:
        ray.init(address, log_to_driver=True)
    remote, running = ray.remote(max_retries=5)(function), []
    try:
        running = [remote.remote(*job) for job in jobs]
        while running:
            (done,), running = ray.wait(running)
            yield ray.get(done)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    finally:
        for job in running:
            ray.cancel(job)
        if connects:
            ray.shutdown()
