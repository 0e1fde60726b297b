"""How every benchmark records a contender, so that one script can lay out the page."""

import time

import numpy as np

SETTLE_SECONDS = 0.2  # The last contender's BLAS threads spin for about this long.
SECONDS_PER_CONTENDER = 0.6
FEWEST_ROUNDS, MOST_ROUNDS = 3, 2000
SLOW_SECONDS = 5.0  # Longer calls are timed once after the warm-up.


def measure(benchmark, *, section, case, contender, role, call, accuracy, target=2.0):
    """Time `call` after one warm-up, and record `accuracy(result)`, a short text, beside it.

    In each case, one contender has the role "ours". It is compared with the fastest "peer", and
    those with the role "shown" are only listed.
    """
    time.sleep(SETTLE_SECONDS)
    result = call()
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    rounds = int(np.clip(SECONDS_PER_CONTENDER / seconds, FEWEST_ROUNDS, MOST_ROUNDS))
    benchmark.group = f"{section}: {case}"
    benchmark.pedantic(call, rounds=1 if seconds > SLOW_SECONDS else rounds)
    benchmark.extra_info.update(
        section=section,
        case=case,
        contender=contender,
        role=role,
        target=target,
        accuracy=accuracy(result),
    )
    benchmark.name = f"{contender} ({benchmark.extra_info['accuracy']})"
    benchmark.stats.name = benchmark.name


def digits(values, reference):
    """Correct digits in the 2-norm, as text."""
    values, reference = np.asarray(values), np.asarray(reference)
    error = np.linalg.norm(values - reference, axis=0) / np.linalg.norm(reference, axis=0)
    return f"{max(0.0, -np.log10(max(np.max(error), 1e-16))):.1f} digits"
