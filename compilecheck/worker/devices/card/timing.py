"""Inductor's benchmarks. Nothing is timed: each candidate runs once, and the one with most to check wins."""

from collections.abc import Callable
from typing import Any

from compilecheck.worker import channel
from compilecheck.worker.patches import Patches

_FAST, _SLOW = 0.5, 1.0  # in milliseconds
_UNTIMED = "the simulated GPU timed nothing: each candidate or benchmark ran once, and a card may choose another"


def install(patches: Patches, launches: Callable[[], int]) -> None:
    """A Triton template beats a library call, and a padded product beats a plain one."""
    import triton.testing
    from torch._inductor.runtime import benchmarking

    def benchmark_gpu(candidate: Callable[[], Any], *args: Any, **kwargs: Any) -> float:
        name, before = getattr(candidate, "__name__", ""), launches()
        if name in ("pad_bench_fn", "orig_bench_fn"):
            return _FAST if name == "pad_bench_fn" else _SLOW
        channel.warn(_UNTIMED)
        candidate()
        return _FAST if launches() > before else _SLOW

    def do_bench(candidate: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
        channel.warn(_UNTIMED)
        candidate()
        return [_SLOW] * len(quantiles) if quantiles and len(quantiles) > 1 else _SLOW

    patches.set(benchmarking.benchmarker, "benchmark_gpu", benchmark_gpu)
    patches.set(triton.testing, "do_bench", do_bench)
