"""Keeps our copies from taking the GPU memory that the program needs."""

import contextlib
import gc
from collections.abc import Iterable, Iterator

import torch

from compilecheck.worker.compare.tensor_copies import is_plain


def gpu_bytes(tensors: Iterable[torch.Tensor]) -> int:
    storages = [each.untyped_storage() for each in tensors if each.is_cuda and is_plain(each)]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def has_room(wanted: int) -> bool:
    """Whether so many more bytes fit on the GPU."""
    if not wanted:
        return True
    free, total = torch.cuda.mem_get_info()
    allowed = min(free + torch.cuda.memory_reserved(), total * torch.cuda.get_per_process_memory_fraction())
    return torch.cuda.memory_allocated() + wanted <= allowed


def is_ample(wanted: int) -> bool:
    """Whether we can hold so many bytes on the GPU while the program runs, and leave it room to double."""
    return not wanted or has_room(wanted + torch.cuda.memory_allocated())


@contextlib.contextmanager
def leaving_room() -> Iterator[None]:
    """Surrounds an eager replay, whose peak tells what the compiled call is going to need beside our copies."""
    start = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    yield
    if (peak := torch.cuda.max_memory_allocated()) > start[1] and not is_ample(peak - start[0]):
        raise MemoryError


def has_run_out(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(each in str(error) for each in words)


@contextlib.contextmanager
def given_back() -> Iterator[None]:
    """torch would keep what the block has freed, in pieces of sizes that the program has no use for."""
    reserved, refusals = _reserved_and_refusals()
    try:
        yield
    finally:
        now_reserved, now_refusals = _reserved_and_refusals()
        if now_refusals > refusals:
            gc.collect()  # the error and its frames hold each other, and so all that the failed run had made
        if now_reserved > reserved or now_refusals > refusals:
            torch.cuda.empty_cache()


def _reserved_and_refusals() -> tuple[int, int]:
    stats = torch.cuda.memory_stats_as_nested_dict()
    return (stats["reserved_bytes"]["all"]["current"], stats["num_ooms"]) if stats else (0, 0)
