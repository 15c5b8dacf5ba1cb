"""Scans an array far larger than two workers' memory, beside `dask.array.cumsum`."""

import argparse
import logging
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import distributed
import numpy as np

import opdef

WORKERS = 2
MIB = 1 << 20

SCANS: dict[str, Callable[[Any], Any]] = {
    "opdef.cumsum": partial(opdef.cumsum, axis=0),
    "dask.array.cumsum": partial(da.cumsum, axis=0),
    'dask.array.cumsum, "blelloch"': partial(da.cumsum, axis=0, method="blelloch"),
}


def job(scan: Callable[[Any], Any], length: int, chunk: int) -> int:
    """The sum of the scan of 0, 1, 2, ... in int64. It needs every element of the scan."""
    return int(scan(da.arange(length, chunks=chunk, dtype="int64")).sum().compute())


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB.


def measure(scan: Callable[[Any], Any], length: int, chunk: int, limit: int) -> tuple[float, int]:
    """Seconds, and the largest peak resident memory of a worker, on a new cluster."""
    with (
        tempfile.TemporaryDirectory() as spill,
        distributed.LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=spill,
            silence_logs=logging.ERROR,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        job(scan, 8 * chunk, chunk)  # Imports and compiles.
        start = time.perf_counter()
        total = job(scan, length, chunk)
        seconds = time.perf_counter() - start
        if (total - (length**3 - length) // 6) % 2**64:
            raise AssertionError(f"the scan sums to {total}, which is wrong")
        return seconds, max(client.run(peak_bytes).values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--size", type=int, default=8192, help="MiB in the array")
    parser.add_argument("--chunk", type=int, default=32, help="MiB in a chunk")
    parser.add_argument("--limit", type=int, default=768, help="MiB that each worker may use")
    options = parser.parse_args()
    length, chunk = (n * MIB // np.dtype("int64").itemsize for n in (options.size, options.chunk))
    print(
        f"{options.size} MiB of int64 in chunks of {options.chunk} MiB, "
        f"on {WORKERS} workers of {options.limit} MiB each\n"
    )
    print("| Scan | Time | Peak memory of a worker |\n|---|---|---|")
    for name, scan in SCANS.items():
        seconds, peak = measure(scan, length, chunk, options.limit * MIB)
        print(f"| {name} | {seconds:.1f} s | {peak / MIB:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
