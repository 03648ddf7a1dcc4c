"""How `classify` scales, on a training log with one failure in each megabyte."""

import os
import subprocess
import sys
import time
from pathlib import Path

_FAILURE = Path(__file__).parents[1] / "tests" / "fixtures" / "logs" / "scan_then_argmax.2.11.0.log"
_ORDINARY = b"2026-01-01 12:00:00 INFO step 1200 loss 2.3456 lr 0.0003 tokens/s 123456\n"


def seconds_and_megabytes(megabytes: int) -> tuple[float, int]:
    """Time, and peak memory."""
    failure = _FAILURE.read_bytes()
    chunk = _ORDINARY * (((1 << 20) - len(failure)) // len(_ORDINARY)) + failure
    start = time.monotonic()
    command = [sys.executable, "-m", "compilecheck", "classify", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.stdin
        process.stdin.writelines(chunk for _ in range(megabytes))
        process.stdin.close()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - start, usage.ru_maxrss >> 10
