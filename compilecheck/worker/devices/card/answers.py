"""Makes `torch.cuda` answer as the card would, by replacing the few native functions under it."""

import ctypes
import os
import types
import uuid
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.protocol.devices import Card
from compilecheck.worker.patches import Patches

_MOST_CARDS = 8  # as in native/random.h
# A profile has no speeds. By compute capability: the clock in MHz and the memory's GB/s, of the usual card.
_SPEEDS = {(0, 0): (1590, 320), (8, 0): (1410, 2039), (9, 0): (1980, 3352), (10, 0): (1965, 8000)}
_MEASURES = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_COUNTS = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
_NO_EFFECT = (
    "_cuda_init _cuda_synchronize _cuda_emptyCache _cuda_ipc_collect _cuda_sleep _cuda_setMemoryFraction "
    "_cuda_resetAccumulatedMemoryStats _cuda_clearCublasWorkspaces _cuda_set_sync_debug_mode _host_emptyCache "
    "_cuda_attach_out_of_memory_observer _accelerator_emptyCache _accelerator_resetAccumulatedStats "
    "_cuda_record_memory_history _cuda_record_memory_history_legacy"
)


def provide(patches: Patches, owner: Any, name: str, value: Any) -> None:
    """A CPU build of torch lacks most of these names."""
    (patches.set if hasattr(owner, name) else patches.add)(owner, name, value)


class Cards:
    """There is one card for each rank, or else one. A process that selects a further card finds it there."""

    def __init__(self, native: Any) -> None:
        self._native, self.count = native, 0

    def include(self, index: int) -> None:
        while self.count <= min(index, _MOST_CARDS - 1):
            self._native.card_give_default_generators(True)
            generator = torch.Generator(f"cuda:{self.count}")
            self._native.card_give_default_generators(False)
            if self.count:
                generator.manual_seed(torch.cuda.default_generators[0].initial_seed())
            torch.cuda.default_generators = (*torch.cuda.default_generators[: self.count], generator)
            self.count += 1
        self._native.card_set_count(self.count)
        torch.cuda._cached_device_count = self.count  # or torch would count by CUDA_VISIBLE_DEVICES

    def select(self, index: int) -> int:
        """Gives the card that was selected before."""
        self.include(index)
        return -1 if index < 0 else torch._C._accelerator_exchangeDevice(index)


def install(patches: Patches, native: Any, card: Card, cards: Cards) -> None:
    """Must run before Dynamo is imported: it binds these functions by name."""
    patches.set(torch.cuda, "_initialized", True)
    patches.set(torch.cuda, "_is_in_bad_fork", lambda: False)  # this card survives a fork
    cards.include(int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1)
    properties = _properties(card)
    natives: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(_NO_EFFECT.split(), _nothing),
        "_cuda_getDeviceCount": lambda: cards.count,
        "_cuda_getDevice": torch._C._accelerator_getDeviceIndex,
        "_cuda_setDevice": cards.select,
        "_cuda_exchangeDevice": cards.select,
        "_cuda_maybeExchangeDevice": cards.select,
        "_cuda_hasPrimaryContext": lambda index: True,
        "_cuda_canDeviceAccessPeer": lambda index, peer: True,
        "_cuda_get_sync_debug_mode": lambda: 0,
        **_memory(native, properties.total_memory),
    }
    for name, function in natives.items():
        provide(patches, torch._C, name, _named(function, name))
    answers: dict[str, Callable[..., Any]] = {
        "_get_device_properties": lambda index: properties,
        "_exchange_device": cards.select,
        "_maybe_exchange_device": cards.select,
        "_nvml_based_avail": lambda: False,
        "mem_get_info": natives["_accelerator_getMemoryInfo"],
    }
    for name, function in answers.items():
        provide(patches, torch.cuda, name, _named(function, name))
    patches.set(torch.cuda.memory, "mem_get_info", torch.cuda.mem_get_info)
    patches.set(torch.backends.cudnn, "is_acceptable", lambda tensor: False)  # or an RNN would pack its weights
    for name in ("start", "stop"):  # they speak to a profiler outside the process
        patches.set(torch.cuda.profiler, name, _named(_nothing, name))
    _storages(patches, native)
    if not torch.version.cuda:
        patches.set(torch._C, "_has_cuda", True)
        provide(patches, torch._C, "_cuda_CUDAAllocator_AllocatorState", object)  # Inductor imports these two
        provide(patches, torch._C, "_set_cached_tensors_enabled", _nothing)
        patches.set(torch.version, "cuda", "13.0")


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Dynamo has a rule for each of these functions, and finds it by identity. So no two names may share one."""

    def answer(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    answer.__name__ = answer.__qualname__ = name
    return answer


def _properties(card: Card) -> Any:
    usual = {"gcnArchName": "", "max_threads_per_block": 1024, "is_integrated": 0, "is_multi_gpu_board": 0}
    place = {"uuid": uuid.UUID(int=0), "pci_bus_id": 0, "pci_device_id": 0, "pci_domain_id": 0}
    clock, bandwidth = _SPEEDS[max(each for each in _SPEEDS if each <= (card["major"], card["minor"]))]
    # In kHz. With this width of the bus, the memory's rate gives the card's bandwidth.
    rates = {"clock_rate": clock * 1000, "memory_clock_rate": bandwidth * 1000, "memory_bus_width": 4000}
    return types.SimpleNamespace(**{**usual, **place, **rates, **card})


def _memory(native: Any, total: int) -> dict[str, Callable[..., Any]]:
    def statistics(index: int) -> dict[str, Any]:
        used, peak = native.card_memory_used(), native.card_memory_peak()
        some = {"current": used, "peak": peak, "allocated": peak, "freed": peak - used}
        none = dict.fromkeys(some, 0)
        return {
            **{name: {"all": some, "large_pool": some, "small_pool": none} for name in _MEASURES},
            **{name: {"all": none, "large_pool": none, "small_pool": none} for name in _COUNTS},
            **dict.fromkeys(("oversize_allocations", "oversize_segments"), none),
            **dict.fromkeys(("num_alloc_retries", "num_ooms", "num_device_alloc", "num_device_free"), 0),
        }

    return {
        "_cuda_memoryStats": statistics,
        "_cuda_resetPeakMemoryStats": lambda index: native.card_reset_peak(),
        "_cuda_getMemoryFraction": lambda index: 1.0,
        "_cuda_getAllocatorBackend": lambda: "native",
        "_accelerator_getDeviceStats": statistics,
        "_accelerator_resetPeakStats": lambda index: native.card_reset_peak(),
        "_accelerator_isAllocatorInitialized": lambda: True,
        "_accelerator_getMemoryInfo": lambda device=None: (max(0, total - native.card_memory_used()), total),
    }


def _storages(patches: Patches, native: Any) -> None:
    """These two go to CUDA's allocator without the dispatcher."""
    new, resize = torch.UntypedStorage.__new__, torch.UntypedStorage.resize_

    def new_storage(kind: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is None or torch.device(device).type != "cuda":
            return new(kind, *args, **kwargs, **({} if device is None else {"device": device}))
        host = new(kind, *args, **kwargs)
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            storage = torch.empty(host.nbytes(), dtype=torch.uint8, device=device).untyped_storage()
        return storage if args and isinstance(args[0], int) else storage.copy_(host)

    def resize_(storage: Any, size: int) -> Any:
        if storage.device.type != "cuda" or not storage.resizable():
            return resize(storage, size)
        if not native.card_resize(ctypes.c_void_p(storage._cdata), ctypes.c_size_t(size)):
            raise MemoryError
        return storage

    patches.set(torch.UntypedStorage, "__new__", staticmethod(new_storage))
    patches.set(torch.UntypedStorage, "resize_", resize_)
