"""Where chunks run: in this process, in a process a core, or on a Dask cluster."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from smplifyx_cam.errors import InputError

T = TypeVar("T")
# Each process holds PyTorch and a detector, and on a GPU a context of its own.
_MOST_BY_DEFAULT = {"cpu": 16, "cuda": 4}


def default_workers(device: str) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_BY_DEFAULT.get(device.partition(":")[0], 1))


def _start_worker() -> None:
    # Before NumPy loads: the idle threads of its BLAS would spin on the other workers' cores.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import cv2
    import torch

    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install smplifyx-cam with its [dask] extra.") from None
    try:
        client = Client(address, timeout=15)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {address}; start one with `dask scheduler`."
        ) from None
    with client:
        yield client.get_executor(pure=False), max(32, 2 * sum(client.nthreads().values()))


@contextmanager
def _processes(workers: int) -> Iterator[tuple[Executor, int]]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool, 2 * workers
    finally:
        pool.shutdown(cancel_futures=True)


def run_all(
    tasks: Iterable[tuple[int, Callable[[], T]]], workers: int, scheduler: str | None = None
) -> Iterator[tuple[int, T]]:
    """Each task's number and result, as it finishes. Only a few tasks are made ahead of the work.

    With no workers and no scheduler, they run in this process.
    """
    if scheduler is None and not workers:
        yield from ((index, task()) for index, task in tasks)
        return
    with _cluster(scheduler) if scheduler else _processes(workers) as (executor, ahead):
        running: dict[Future[T], int] = {}

        def finished() -> Iterator[tuple[int, T]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

        try:
            for index, task in tasks:
                running[executor.submit(task)] = index
                if len(running) >= ahead:
                    yield from finished()
            while running:
                yield from finished()
        except BrokenExecutor:
            raise InputError(
                "A worker process died, most likely for want of memory. Repeat the command with fewer --workers"
                " to resume."
            ) from None
