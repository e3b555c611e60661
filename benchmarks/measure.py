"""Timing two functions side by side, and the most memory that each holds."""

import statistics
import time
from collections.abc import Callable
from itertools import accumulate

import torch

Work = Callable[[], object]


def compare_time(ours: Work, baseline: Work, repeats: int) -> dict[str, float]:
    """Median seconds over interleaved runs, after one run each to warm up."""
    times = [(_seconds(ours), _seconds(baseline)) for _ in range(repeats + 1)][1:]
    ours_s, baseline_s = map(statistics.median, zip(*times, strict=True))
    return {"speedup": baseline_s / ours_s, "ours_s": ours_s, "baseline_s": baseline_s}


def compare_memory(ours: Work, baseline: Work) -> dict[str, float]:
    """The peak of the tensors that each allocates. `speedup` is how many times smaller ours is."""
    ours_mb, baseline_mb = peak_megabytes(ours), peak_megabytes(baseline)
    return {"speedup": baseline_mb / ours_mb, "ours_mb": ours_mb, "baseline_mb": baseline_mb}


def _seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_megabytes(work: Work) -> float:
    """The most that its tensors hold at once, on any device."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        work()
    assert profile.kineto_results is not None
    events = sorted(
        (event for event in profile.kineto_results.events() if event.name() == "[memory]"),
        key=lambda event: event.start_ns(),
    )
    return max(accumulate(event.nbytes() for event in events)) / 1e6
