"""Copies of tensors that keep strides and shared memory, in the same or in double precision."""

import contextlib
from typing import Any

import torch

from compilecheck.worker.devices import redirect

_PYTHON = torch._C.DispatchKey.Python


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def is_plain(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta or tensor.is_conj() or tensor.is_neg())
        and not (tensor._is_zerotensor() or is_transformed(tensor))  # these have no memory of their own
    )


def as_plain(tensor: torch.Tensor) -> torch.Tensor:
    """The memory of a subclass that differs only in Python, such as a library's kind of parameter."""
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) or torch._C._dispatch_keys(tensor).has(_PYTHON):
        return tensor
    with torch._C.DisableTorchFunction():
        return tensor.detach().as_subclass(torch.Tensor)


def is_discarded(tensor: torch.Tensor) -> bool:
    """Whether it is what `freezing_discard_parameters` leaves of a weight."""
    return type(tensor).__name__ == "ErasedTensor"


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is what `vmap` or another transform of torch.func passes to a function."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """The values under the transforms of torch.func, with each mapped dimension first."""
    functorch = torch._C._functorch
    while is_transformed(tensor):
        dim, tensor = functorch.maybe_get_bdim(tensor), functorch.get_unwrapped(tensor)
        with torch._C._DisableFuncTorch() if not is_transformed(tensor) else contextlib.nullcontext():
            tensor = tensor.movedim(dim, 0) if dim > 0 else tensor
    return tensor


class _Attach(torch.autograd.Function):
    """A non-leaf alias: the call may write to it, which a leaf that requires grad forbids."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        return grad


class Copier:
    """Tensors that share memory get copies that share memory."""

    def __init__(self, widen: bool = False, device: torch.device | None = None) -> None:
        self.widen, self.device = widen, device
        self._storages: dict[Any, Any] = {}

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = wide_dtype(tensor.dtype) if self.widen else tensor.dtype
        if is_transformed(tensor):
            return tensor.to(dtype, copy=True)
        with torch._C._DisableFuncTorch(), torch.inference_mode(False), torch.no_grad(), redirect.suspended():
            if not is_plain(tensor):
                return self._through_its_own_methods(tensor, dtype)
            storage = tensor.untyped_storage()
            memory = storage.data_ptr() or storage._cdata  # all empty ones have the address 0, and may yet grow
            key = (tensor.device, memory, tensor.dtype if self.widen else None)
            if key not in self._storages:
                whole = tensor.new_empty(0).set_(storage)
                self._storages[key] = whole.to(self.device or tensor.device, dtype, copy=True).untyped_storage()
            copy = tensor.new_empty(0, dtype=dtype, device=self.device or tensor.device)
            copy.set_(self._storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
            return torch.nn.Parameter(copy, requires_grad=False) if isinstance(tensor, torch.nn.Parameter) else copy

    def _through_its_own_methods(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        copy = tensor.detach().to(self.device or tensor.device, dtype, copy=True)
        if type(copy) is type(tensor) or isinstance(tensor, torch.nn.Parameter):
            return copy
        plain = as_plain(tensor)  # a subclass's __torch_function__ may answer with anything
        return copy if plain is tensor else self(plain).as_subclass(type(tensor))

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy only if it is on another kind of device."""
        return tensor if self.device is None or tensor.device.type == self.device.type else self(tensor)

    def stand_in(
        self, tensor: torch.Tensor, leaf: bool, requires_grad: bool, is_lent: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A copy for the call to use, and the leaf that receives its gradient. One that `is_lent` shares its memory."""
        copy = torch.nn.Parameter(tensor.detach(), requires_grad=False) if is_lent else self(tensor)
        if is_transformed(copy):
            return copy, copy
        with torch._C._DisableFuncTorch(), torch.inference_mode(False), torch.enable_grad(), redirect.suspended():
            copy.requires_grad_(requires_grad)
            return (copy if leaf else _Attach.apply(copy)), copy
