"""CUDA graphs. A capture notes the operators and launches, and a replay runs them again on the same tensors."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.devices.card.backend import RECORDER_KEY
from compilecheck.worker.devices.card.limits import lacks
from compilecheck.worker.patches import Patches

_pools = itertools.count(1)


class CUDAGraph:
    native: ClassVar[Any] = None
    capturing: ClassVar["CUDAGraph | None"] = None

    def __init__(self, keep_graph: bool = False) -> None:
        self._pool = _new_pool()
        self._steps: list[Callable[[], Any]] = []
        self._before: dict[int, tuple[Any, Any]] = {}  # each storage that the capture writes to, and its old bytes

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        CUDAGraph.capturing = self
        self.native.card_set_recording(True)

    def capture_end(self) -> None:
        """A card runs nothing while it captures, so what the capture has written is undone."""
        CUDAGraph.capturing = None
        self.native.card_set_recording(False)
        for storage, old in self._before.values():
            if storage.nbytes() == old.nbytes():
                storage.copy_(old)
        self._before.clear()

    def replay(self) -> None:
        with torch.inference_mode(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
            try:
                for step in self._steps:
                    step()
            except Exception as error:  # the capture got through the same steps
                lacks(f"a way to replay this CUDA graph ({error})")

    def reset(self) -> None:
        self._steps.clear()

    def pool(self) -> tuple[int, int]:
        return self._pool

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: Any) -> None:
        pass

    @contextlib.contextmanager
    def noting(self, written: Iterable[Any]) -> Iterator[list[Callable[[], Any]]]:
        """Surrounds one step of the capture, and gives the list to which it adds itself."""
        self.native.card_set_recording(False)
        try:
            for storage in (each.untyped_storage() for each in written if isinstance(each, torch.Tensor)):
                if storage._cdata not in self._before:
                    self._before[storage._cdata] = storage, storage.clone()
            yield self._steps
        finally:
            self.native.card_set_recording(True)


def launch(run: Callable[[], int], arguments: Iterable[Any]) -> int:
    """Run a Triton kernel, as part of the graph if one is being captured."""
    if CUDAGraph.capturing is None:
        return run()
    with CUDAGraph.capturing.noting(pytree.tree_leaves(list(arguments))) as steps:
        steps.append(run)
        return run()


def _record(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    assert CUDAGraph.capturing
    described = operator._schema.arguments
    given = dict(zip((each.name for each in described), args)) | kwargs
    written = [given.get(each.name) for each in described if each.is_write or each.name.startswith("running_")]
    with CUDAGraph.capturing.noting(pytree.tree_leaves(written)) as steps:
        results = operator(*args, **kwargs)
        is_view = any(each.alias_info and not each.alias_info.is_write for each in operator._schema.returns)
        if not is_view and not operator.name().startswith(("aten::empty", "aten::set_", "aten::resize_")):
            # Aliases keep the memory and the shapes of this moment, as a card keeps addresses.
            kept = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, results))
            steps.append(functools.partial(_again, operator, *kept))
    return results


def _again(operator: Any, args: Any, kwargs: dict[str, Any], results: Any) -> None:
    for old, new in zip(pytree.tree_leaves(results), pytree.tree_leaves(operator(*args, **kwargs))):
        if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
            old.copy_(new)


def _new_pool() -> tuple[int, int]:
    return 0, next(_pools)


def install(patches: Patches, native: Any) -> None:
    patches.set(CUDAGraph, "native", native)
    library = torch.library.Library("_", "IMPL")
    patches.callback(library._destroy)
    library.fallback(_record, RECORDER_KEY)
    for module in (torch.cuda, torch.cuda.graphs):
        patches.set(module, "CUDAGraph", CUDAGraph)
    patches.set(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", lambda: CUDAGraph.capturing is not None)
    patches.set(torch.cuda.graphs, "_graph_pool_handle", _new_pool)
