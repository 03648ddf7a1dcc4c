"""Errors that are the machine's doing, whoever raises them."""

import re

from compilecheck.logs import parse

OUT_OF_MEMORY = "out of memory; try a smaller size, fewer --jobs or a higher --memory-limit"
# Matched against the exception and its text.
_MACHINE = [
    (re.compile(pattern), reason)
    for pattern, reason in (
        (
            r"OutOfMemoryError|\bMemoryError|can't allocate memory|Cannot allocate memory|bad_alloc|out of memory"
            r"|ALLOC_FAILED|Killed signal terminated|memory exhausted",
            OUT_OF_MEMORY,
        ),
        (r"read(ing)? (PCH|precompiled header)", "a precompiled header is damaged; the next run builds it again"),
        (r"No space left on device|Disk quota exceeded", "the disk is full"),
        (
            r"InvalidCxxCompiler|No working C\+\+ compiler|Failed to find C compiler|cannot execute .cc1plus",
            "no C++ compiler; install g++ or set CXX",
        ),
        (r"(Python|omp)\.h.{0,3} (No such file|file not found)", "a C header is missing; run compilecheck doctor"),
        (r"TritonMissing|GPUTooOldForTriton|module named 'triton'", "no working Triton; run compilecheck doctor"),
        (
            r"no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|driver on your system is too old|'Driver' object"
            r"|SimpleNamespace' object has no|libcuda\.so|re-initialize CUDA|CUDA driver version is insufficient"
            r"|CUDA (driver )?(error: )?initialization|active drivers|without ATen_cuda",
            "this needs a usable GPU",
        ),
        (r"^(ModuleNotFoundError|ImportError)\b|:\sModuleNotFoundError\b", "a package is missing"),
    )
]
# Inductor may call this an OutOfMemoryError, but it comes of the kernel's block sizes, and not of a full card.
KERNEL_TOO_LARGE = re.compile(r"out of resource: ")
KEPT_OUT = (
    "the program needs the network, a socket or a file that a report's code is kept from. "
    "If you have read it and trust it, add --trust"
)
_REFUSED = re.compile(r"Permission denied|failure in name resolution|OfflineMode|couldn't connect to")


def is_kept_out(traceback: str) -> bool:
    """Whether a sealed program's error comes from its seal."""
    return bool(_REFUSED.search(traceback))


def machine_fault(error: parse.Error) -> str | None:
    said = f"{error.exception}: " + "\n".join(error.message)
    if KERNEL_TOO_LARGE.search(said):
        return None
    return next((reason for pattern, reason in _MACHINE if pattern.search(said)), None)
