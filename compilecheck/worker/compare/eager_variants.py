"""Ways to run eager mode that show how far a right answer may be from eager's own."""

import dataclasses
import math
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare.tensor_copies import is_plain, wide_dtype

# Operators that pick positions by value, with the dimension that they use by default.
_SELECTING = {"argmax": None, "argmin": None, "max": None, "min": None, "topk": -1, "sort": -1, "kthvalue": -1}
_SELECTING |= {"median": None, "nanmedian": None, "mode": -1, "cummax": None, "cummin": None}
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


def _cast_floats(tree: Any, cast: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(cast(tensor.dtype)), tree)


def _is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.__name__


def _run_wide(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if isinstance(kwargs.get("dtype"), torch.dtype):
        kwargs = kwargs | {"dtype": wide_dtype(kwargs["dtype"])}
    return op(*_cast_floats(args, wide_dtype), **_cast_floats(kwargs, wide_dtype))


class Float64(TorchDispatchMode):
    """Keeps every value in double precision, whatever dtypes the program asks for."""

    def __init__(self, narrow: torch.dtype) -> None:
        super().__init__()
        self.narrow = narrow

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view:
            return op(*args, **kwargs)
        if _is_random(op):  # the stream of random numbers depends on the dtype
            result = op(*_cast_floats(args, lambda dtype: self.narrow if dtype.is_floating_point else dtype), **kwargs)
            return args[0].copy_(result) if op._schema.is_mutable else _cast_floats(result, wide_dtype)
        if op._schema.is_mutable:
            return op(*args, **kwargs)
        return _cast_floats(_run_wide(op, args, kwargs), wide_dtype)


@dataclasses.dataclass
class Selection:
    """An operator's choice of `indices` along `dim` of `values`."""

    values: torch.Tensor
    dim: int
    indices: torch.Tensor
    distinct: bool


def _selection(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Selection | None:
    name = op.overloadpacket.__name__
    indices = result[-1] if isinstance(result, tuple) else result
    if op.namespace != "aten" or not isinstance(indices, torch.Tensor) or indices.dtype != torch.int64:
        return None
    if name == "max_pool2d_with_indices":
        return Selection(args[0].flatten(-2).clone(), -1, indices.flatten(-2).clone(), False)
    if name not in _SELECTING or not (name.startswith("arg") or isinstance(result, tuple)):
        return None
    named = dict(zip((argument.name for argument in op._schema.arguments), args)) | kwargs
    dim = named.get("dim", _SELECTING[name])
    if named.get("stable") or args[0].dim() == 0 or args[0].numel() == 0:
        return None
    values, dim = (args[0].flatten(), 0) if dim is None else (args[0], dim)
    shape = list(values.shape)
    shape[dim] = -1
    return Selection(values.clone(), dim, indices.reshape(shape).clone(), name in ("topk", "sort"))


class Selections(TorchDispatchMode):
    """Records which values each index was chosen from."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Selection] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if selection := _selection(op, args, kwargs or {}, result):
            self.found.append(selection)
        return result


class Filled(TorchDispatchMode):
    """Fills uninitialised memory with zeros, or with poison that shows wherever it goes."""

    def __init__(self, poison: bool) -> None:
        super().__init__()
        self.poison, self.used = poison, False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.namespace != "aten" or op.overloadpacket.__name__ not in _UNINITIALISED:
            return result
        self.used = True
        poison = complex(math.nan, math.nan) if result.is_complex() else math.nan if result.is_floating_point() else 1
        return result.fill_(poison if self.poison else 0)


class Wobble(TorchDispatchMode):
    """Takes at random the liberties that a correct compiler has.

    It rounds inexact results differently, and breaks ties differently. Exact results stay exact,
    so no bug at an exact value is excused.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.source = torch.Generator().manual_seed(seed)  # the program's own stream must not move

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        name = op.overloadpacket.__name__
        if op.is_view or _is_random(op) or op.namespace != "aten":
            return result
        if name in _UNINITIALISED:
            return result.zero_()
        selection = _selection(op, args, kwargs, result)
        if selection and name in _SELECTING and not name.startswith("cum"):
            return self._choose_again(op, args, kwargs, selection)
        outputs = pytree.tree_leaves(result)
        if any(_is_float(output) for output in outputs):
            terms = max((leaf.numel() for leaf in pytree.tree_leaves(args) if _is_float(leaf)), default=1)
            for output, exact in zip(outputs, self._exact(op, args, kwargs, len(outputs))):
                if _is_float(output):
                    self._round_differently(output, exact, terms)
        return result

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        noise = torch.rand(like.shape, generator=self.source, dtype=torch.float64, device="cpu")
        return (noise * 2 - 1).to(like.device)

    def _exact(self, op: Any, args: Any, kwargs: dict[str, Any], count: int) -> list[Any]:
        if op._schema.is_mutable or "batch_norm" in op.__name__:  # running these twice changes state
            return [None] * count
        try:
            return pytree.tree_leaves(_run_wide(op, args, kwargs))
        except RuntimeError:  # no float64 kernel
            return [None] * count

    def _round_differently(self, output: torch.Tensor, exact: torch.Tensor | None, terms: int) -> None:
        if exact is None or exact.dtype == output.dtype or exact.shape != output.shape:
            rounded = (output.abs() * 16).frac() != 0  # with nothing to check against, trust round numbers
        else:
            rounded = exact != output
        # A sum in another order drifts with the root of its length. Half precision is computed in
        # float32, so it is never off by more than one rounding.
        ulps = max(4, math.sqrt(terms / max(1, output.numel())) / 8) if output.element_size() >= 4 else 1
        moved = output * (1 + self._noise(output) * ulps * torch.finfo(output.dtype).eps)
        output.copy_(torch.where(rounded & moved.isfinite(), moved.to(output.dtype), output))

    def _choose_again(self, op: Any, args: Any, kwargs: dict[str, Any], selection: Selection) -> Any:
        values, dim = selection.values, selection.dim
        order = torch.randperm(values.shape[dim], generator=self.source, device="cpu").to(values.device)
        result = op(values.index_select(dim, order).reshape(args[0].shape), *args[1:], **kwargs)
        indices = result[-1] if isinstance(result, tuple) else result
        indices.copy_(order[indices])
        return result


def _is_float(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and is_plain(value)
        and (value.is_floating_point() or value.is_complex())
        and value.element_size() > 1
    )
