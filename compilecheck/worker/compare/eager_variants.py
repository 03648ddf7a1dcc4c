"""Ways to run eager mode that show how far a right answer may be from eager's own."""

import abc
import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare import precision
from compilecheck.worker.compare.tensor_copies import is_plain, wide_dtype

# Operators that pick positions by value, with the dimension that they use by default.
SELECTING = {"argmax": None, "argmin": None, "max": None, "min": None, "topk": -1, "sort": -1, "kthvalue": -1}
SELECTING |= {"median": None, "nanmedian": None, "mode": -1, "cummax": None, "cummin": None}
_FIRST_WINS = ("argmax", "argmin", "max", "min")  # torch documents which of several equal values these choose
UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_PICKING = ("embedding", "index", "index_select", "gather")  # they round nothing
# Where autograd is set aside, as in inference mode, these reach a mode before they are broken into `mm` and the like.
_COMPOSED_PRODUCT = re.compile(r"aten::(matmul|linear|einsum|tensordot|conv(_transpose)?[123]d(\.input|\.padding)?)")
_CONTROL_FLOW = ("cond", "while_loop", "while_loop_stack_output", "scan", "associative_scan", "map_impl")
_LARGE = 1 << 23
_VIEW_OR_COPY = ("reshape", "flatten", "ravel", "contiguous", "dropout", "feature_", "alpha_dropout")


def _cast_floats(tree: Any, cast: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(cast(tensor.dtype)), tree)


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.__name__


def run_wide(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """In float64, without a wide copy of a whole large weight where that can be avoided."""
    name = op.overloadpacket.__name__ if isinstance(op, torch._ops.OpOverload) else ""
    if isinstance(kwargs.get("dtype"), torch.dtype):
        kwargs = kwargs | {"dtype": wide_dtype(kwargs["dtype"])}
    if name in _PICKING:
        return _cast_floats(op(*args, **kwargs), wide_dtype)
    if name in ("mm", "addmm") and args[-1].numel() > _LARGE and args[-1].shape[1] > 1 and "out" not in kwargs:
        return _product_in_parts(op, args, kwargs)
    return _cast_floats(op(*_cast_floats(args, wide_dtype), **_cast_floats(kwargs, wide_dtype)), wide_dtype)


def _product_in_parts(op: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
    *biases, left, right = args
    left = left.to(wide_dtype(left.dtype))
    result = left.new_empty(len(left), right.shape[1])
    columns = max(1, _LARGE // len(right))
    for start in range(0, right.shape[1], columns):
        part = slice(start, start + columns)
        operands = (*(each.expand(result.shape)[:, part] for each in biases), left, right[:, part])
        result[:, part] = op(*_cast_floats(operands, wide_dtype), **kwargs)
    return result


class EagerDraw(NamedTuple):
    """One use of a random generator. The numbers that it gives depend on the dtype too."""

    op: Any
    shape: Any
    dtype: torch.dtype | None


def _draw(op: Any, args: Any) -> EagerDraw:
    first = next((each for each in args if isinstance(each, torch.Tensor)), None)
    return EagerDraw(op, None, None) if first is None else EagerDraw(op, first.shape, first.dtype)


class Draws(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[EagerDraw] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_random(op):
            self.found.append(_draw(op, args))
        return op(*args, **(kwargs or {}))


class Float64(TorchDispatchMode):
    """Keeps every value in double precision, whatever dtypes the program asks for, and repeats eager's `draws`."""

    def __init__(self, draws: list[EagerDraw]) -> None:
        super().__init__()
        self._draws = iter(draws)
        self._is_paused = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or self._is_paused:
            return op(*args, **kwargs)
        if is_random(op):
            return self._draw_again(op, args, kwargs)
        if op._schema.is_mutable:
            return op(*args, **kwargs)
        return run_wide(op, args, kwargs)

    def _draw_again(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        eagers = next(self._draws, None)
        if eagers is None or eagers[:2] != _draw(op, args)[:2]:  # a GPU's attention has no float64 kernel with dropout
            raise RuntimeError("in float64, other random numbers would be drawn")
        narrow = eagers.dtype if eagers.dtype and eagers.dtype.is_floating_point else torch.get_default_dtype()
        result = op(*_cast_floats(args, lambda dtype: narrow if dtype.is_floating_point else dtype), **kwargs)
        return args[0].copy_(result) if op._schema.is_mutable else _cast_floats(result, wide_dtype)


class Rounding(TorchDispatchMode):
    """Changes how ATen's operators round, also those inside flex attention, branches and loops."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, torch._ops.HigherOrderOperator):
            return self._enter(op, args, kwargs)
        if _COMPOSED_PRODUCT.fullmatch(op.name()) and pytree.tree_all_only(torch.Tensor, is_plain, args):
            with self:
                return op.decompose(*args, **kwargs)
        return self.run(op, args, kwargs)

    def _enter(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def within(function: Any, *args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        kernel = op.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd]
        if op.name().startswith("flex_attention"):
            return within(kernel, *args, **kwargs)
        if op.name() not in _CONTROL_FLOW:
            raise NotImplementedError(f"{op.name()} cannot be made to round differently")
        # These refuse to run under a mode, and compute only in the functions that they are given.
        return kernel(*(functools.partial(within, each) if callable(each) else each for each in args), **kwargs)

    @abc.abstractmethod
    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any: ...


class CutToTf32(Rounding):
    """Drops the bits that TF32 lacks, as Triton's kernels do. Such errors add up, for they all point one way."""

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if precision.may_use_tf32(op.overloadpacket.__name__, args):
            args = pytree.tree_map_only(torch.Tensor, precision.cut_to_tf32, args)
        return op(*args, **kwargs)


@dataclasses.dataclass
class Selection:
    """An operator's choice of `indices` along `dim` of `values`."""

    values: torch.Tensor
    dim: int
    indices: torch.Tensor
    distinct: bool


def selection_of(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Selection | None:
    name = op.overloadpacket.__name__
    indices = result[-1] if isinstance(result, tuple) else result
    if op.namespace != "aten" or not isinstance(indices, torch.Tensor) or indices.dtype != torch.int64:
        return None
    if pool := re.fullmatch(r"(?:adaptive_|fractional_)?max_pool([23])d(?:_with_indices)?", name):
        first = -int(pool[1])
        return Selection(args[0].flatten(first).clone(), -1, indices.flatten(first).clone(), False)
    if name not in SELECTING or not (name.startswith("arg") or isinstance(result, tuple)):
        return None
    named = dict(zip((argument.name for argument in op._schema.arguments), args)) | kwargs
    dim = named.get("dim", SELECTING[name])
    if named.get("stable") or args[0].dim() == 0 or args[0].numel() == 0:
        return None
    if name in _FIRST_WINS and not args[0].is_floating_point():
        return None  # no rounding makes or breaks a tie here, and programs rely on the first, as in `mask.argmax()`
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
        if selection := selection_of(op, args, kwargs or {}, result):
            self.found.append(selection)
        return result


class Filled(TorchDispatchMode):
    """Fills uninitialised memory with zeros, or with poison that shows wherever it goes."""

    def __init__(self, poison: bool) -> None:
        super().__init__()
        self.poison, self.used = poison, False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.namespace != "aten" or op.overloadpacket.__name__ not in UNINITIALISED:
            return result
        self.used = True
        poison = _poison_for(result)
        return result.fill_(poison if self.poison else 0)


class Copying(TorchFunctionMode):
    """Copies where torch leaves it open whether an operator returns a view or a copy."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return result.clone() if getattr(func, "__name__", "").startswith(_VIEW_OR_COPY) else result


def _poison_for(tensor: torch.Tensor) -> complex:
    if tensor.is_complex():
        return complex(math.nan, math.nan)
    return math.nan if tensor.is_floating_point() else 1
