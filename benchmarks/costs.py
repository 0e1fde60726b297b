"""What has no peer: the first call in a process, and time and memory on a 4 GB memmap."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from ridgesolve import problems, solve_ridge

FIRST_CALL = """
import time, numpy as np
X = np.random.default_rng(0).standard_normal(({rows}, 10))
y = np.cos(np.arange({rows})) + X[:, 0]
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""
OURS = "from ridgesolve import solve_ridge; solve_ridge(X, y, 1.0, {!r}, fit_intercept=True)"
PEER = "from sklearn.linear_model import Ridge; Ridge().fit(X, y)"


def first_call(call, rows, cache):
    code, environment = (
        FIRST_CALL.format(call=call, rows=rows),
        os.environ | {"NUMBA_CACHE_DIR": cache},
    )
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def start_up():
    for label, call, rows in [
        ("100 x 10", OURS.format("auto"), 100),
        ("100,000 x 10", OURS.format("auto"), 100_000),
        ("100,000 x 10 with refinement (`qr`)", OURS.format("qr"), 100_000),
        ("scikit-learn's `Ridge`, 100,000 x 10", PEER, 100_000),
    ]:
        with tempfile.TemporaryDirectory() as cache:
            installed = first_call(call, rows, cache)
            later = statistics.median(first_call(call, rows, cache) for _ in range(3))
        text = f"{later:.2f} s in a new process, {installed:.2f} s after a new install"
        yield f"Import and first call: {label}", text


def memmap():
    chunk, columns, chunks = 100_000, 50, 100
    X, y = problems.regression(chunk, columns)
    with tempfile.TemporaryDirectory() as folder:
        mapped = np.memmap(Path(folder) / "X", float, "w+", shape=(chunks * chunk, columns))
        mapped.reshape(chunks, chunk, columns)[:] = X
        targets = np.tile(y, chunks)
        for method in ("auto", "qr"):
            for rows in (len(mapped) // 10, len(mapped)):

                def solve(method=method, rows=rows):
                    return solve_ridge(
                        mapped[:rows], targets[:rows], 1.0, method, fit_intercept=True
                    )

                tracemalloc.start()
                solve_ridge(X, y, 1.0, method)  # Loading the kernels is no part of it.
                tracemalloc.clear_traces()
                solve()
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                start = time.perf_counter()
                fit = solve()
                seconds = time.perf_counter() - start
                yield (
                    f"Memmap of {8 * rows * columns / 1e9:g} GB in the page cache, `{method}`",
                    f"{seconds:.2f} s, {fit.passes} pass(es), {peak / 1e6:.1f} MB allocated",
                )


def measure_all():
    return [*start_up(), *memmap()]
