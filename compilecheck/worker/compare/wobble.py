"""Runs eager mode with the liberties that a correct compiler has."""

import math
import re
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from compilecheck.worker.compare import precision
from compilecheck.worker.compare.eager_variants import (
    SELECTING,
    UNINITIALISED,
    Rounding,
    Selection,
    is_random,
    run_wide,
    selection_of,
)
from compilecheck.worker.compare.lending import address, written_arguments
from compilecheck.worker.compare.tensor_copies import is_plain

# Their gradients jump at some value, so the least rounding there changes a gradient by a whole term.
_KINKED = re.compile(r"(leaky_|_p)?relu|threshold|hard(tanh|swish|sigmoid)|clamp|abs|(adaptive_)?max|min|a(max|min)")
_NORMAL = re.compile("randn|normal")
_SUMS = ("sum", "mean", "nansum", "cumsum", "dot", "mv", "mm", "bmm")  # Inductor writes out small products itself


class Wobble(Rounding):
    """Rounds inexact results differently, at random.

    Exact results stay exact, so no bug at an exact value is excused.
    """

    def __init__(self, seed: int, bold: bool = False, breaks_ties: bool = False) -> None:
        """A `bold` run rounds in steps that are four times as coarse. One that `breaks_ties` does so at random."""
        super().__init__()
        self._seed, self._lost_bits, self._breaks_ties = seed, 2 * bold, breaks_ties
        self.met_a_kink = self.met_a_tie = self.met_tf32 = False
        self._sources: dict[torch.device, torch.Generator] = {}  # the program's own streams must not move
        self._products = WeakIdKeyDictionary()  # for what may be a product, which of its elements were rounded
        self._computed: set[Any] = {None}  # the addresses of this run's results; a tensor without one may be a result

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if _KINKED.match(name):
            # A value that was given, such as one saved for backward, lies on the same side of the jump in every run.
            deciding = args[1:] if "backward" in name else args
            self.met_a_kink |= not self._computed.isdisjoint(_addresses(deciding))
        result = self._wobbled(op, name, args, kwargs)
        if not (op.is_view or self.met_a_kink):
            self._computed.update(_addresses((result, written_arguments(op, args, kwargs))))
        return result

    def _wobbled(self, op: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if precision.may_use_tf32(name, args):
            self.met_tf32 = True
            args = pytree.tree_map_only(torch.Tensor, self._to_tf32, args)
        if name.startswith("max_unpool"):
            args = self._shuffled(args, dims=int(name[-2]))
        result = op(*args, **kwargs)
        if name == "convolution" and result.is_cuda and not all(each.isfinite().all() for each in args[:2]):
            return _with_other_algorithm(op, args, result)
        if is_random(op) and _NORMAL.search(name) and _is_float(result):
            self.round_normal_numbers(result)
        if op.is_view or is_random(op) or op.namespace != "aten":
            return result
        if name in UNINITIALISED:
            return result.zero_()
        if name == "_to_copy" and _is_float(args[0]) and _is_integer(result) and not args[0].is_complex():
            return _cast_otherwise(args[0], result)
        selection = selection_of(op, args, kwargs, result)
        if selection and name in SELECTING and not name.startswith("cum"):
            again = self._choose_again(op, args, kwargs, selection)
            self.met_a_tie |= not torch.equal(pytree.tree_leaves(again)[-1].flatten(), selection.indices.flatten())
            return again if self._breaks_ties else op(*args, **kwargs)  # `again` may have written to `out`
        outputs = pytree.tree_leaves(result)
        if any(_is_float(output) for output in outputs):
            terms = max((leaf.numel() for leaf in pytree.tree_leaves(args) if _is_float(leaf)), default=1)
            for output, exact in zip(outputs, self._exact(op, args, kwargs, len(outputs))):
                if _is_float(output):
                    rounded = self._round_differently(output, exact, terms, precision.half_roundings(name, output))
                    if torch.Tag.pointwise in op.tags:  # such as gelu, whose last step is a product too
                        self._products[output] = rounded
                    elif name in _SUMS and _is_float(args[0]) and "out" not in kwargs:
                        sizes = op(*[each.abs() if _is_float(each) else each for each in args], **kwargs)
                        self._add_in_another_order(output, sizes * rounded)
                    elif name == "var_mean" and output is outputs[1]:
                        self._add_in_another_order(output, op(args[0].abs(), *args[1:], **kwargs)[1] * rounded)
            self._cancel_differently(op, args, outputs[0])
            if name.endswith("norm_backward") or name == "convolution_backward":
                self._add_up_parameter_gradients(_incoming_gradient(op, args), outputs[1:])
            if "batch_norm" in name and _is_float(outputs[0]) and outputs[0].dim() > 1 and outputs[0].numel():
                self._shift_channels(outputs[0])
        return result

    def round_normal_numbers(self, numbers: torch.Tensor) -> None:
        """A kernel makes them in float32 whatever their dtype, with a `log` and a `cos` of its own."""
        numbers.mul_(1 + self._noise(numbers) * 4 * torch.finfo(torch.float32).eps)

    def _shuffled(self, args: Any, dims: int) -> tuple[Any, ...]:
        """Which of two values for one place wins is left open."""
        flat = [each.flatten(-dims) for each in args[:2]]
        order = torch.randperm(flat[0].shape[-1], generator=self._source(flat[0].device), device=flat[0].device)
        return *(each[..., order].view(args[0].shape) for each in flat), *args[2:]

    def _to_tf32(self, tensor: torch.Tensor) -> torch.Tensor:
        return precision.to_tf32(tensor, self._noise(tensor), self._lost_bits)

    def _source(self, device: torch.device) -> torch.Generator:
        if device not in self._sources:
            self._sources[device] = torch.Generator(device).manual_seed(self._seed)
        return self._sources[device]

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        """Between -1 and 1."""
        return (
            torch.rand(like.shape, generator=self._source(like.device), dtype=torch.float64, device=like.device) * 2 - 1
        )

    def _exact(self, op: Any, args: Any, kwargs: dict[str, Any], count: int) -> list[Any]:
        has_state = "batch_norm" in op.__name__ or torch.Tag.nondeterministic_seeded in op.tags
        if op._schema.is_mutable or has_state:  # running these twice would change what follows
            return [None] * count
        try:
            return pytree.tree_leaves(run_wide(op, args, kwargs))
        except RuntimeError:  # no float64 kernel
            return [None] * count

    def _round_differently(self, output: torch.Tensor, exact: torch.Tensor | None, terms: int, halves: int) -> Any:
        if exact is None or exact.dtype == output.dtype or exact.shape != output.shape:
            rounded = (output.abs() * 16).frac() != 0  # with nothing to check against, trust round numbers
        else:
            rounded = exact != output
        # A sum in another order drifts with the root of its length. Half precision is computed in
        # float32, so it is off only by its `halves` roundings.
        ulps = max(4, math.sqrt(terms / max(1, output.numel())) / 8) if output.element_size() >= 4 else halves
        moved = output * (1 + self._noise(output) * ulps * 2**self._lost_bits * torch.finfo(output.dtype).eps)
        output.copy_(torch.where(rounded & moved.isfinite(), moved.to(output.dtype), output))
        return rounded

    def _cancel_differently(self, op: Any, args: Any, output: Any) -> None:
        """A fused multiply-add never rounds its product, so terms that cancel exactly in eager leave a remainder."""
        if not _is_float(output):
            return
        name, eps = op.overloadpacket.__name__, _eps_of_sums(output)
        if name in ("add", "sub"):
            terms = [each.abs() * self._products[each] for each in args if _is_float(each) and each in self._products]
        elif name.endswith("norm_backward"):  # here the cancelling happens inside the operator
            named, gradient = _named(op, args), _incoming_gradient(op, args)
            factors = [named[each] for each in ("weight", "rstd", "save_invstd") if each in named]
            gain = math.prod(each.abs().max() for each in factors if _is_float(each) and each.numel())
            if gradient.shape != output.shape:
                return
            terms = [gradient.abs() * gain * (output == 0)]
            # The mean that it takes off is rounded once for many elements, so no later sum averages that out.
            output.add_(
                (self._noise(output.new_empty(())) * eps * gain * gradient).nan_to_num(0, 0, 0).to(output.dtype)
            )
        else:
            return
        for term in terms:
            output.add_((self._noise(output) * eps * term).nan_to_num(0, 0, 0).to(output.dtype))

    def _add_in_another_order(self, output: torch.Tensor, sizes: torch.Tensor) -> None:
        """A sum's rounding errors go by the size of its terms, however little is left of them in the result."""
        output.add_((self._noise(output) * _eps_of_sums(output) / 4 * sizes).nan_to_num(0, 0, 0).to(output.dtype))

    def _add_up_parameter_gradients(self, incoming: torch.Tensor, gradients: list[Any]) -> None:
        """A gradient of a bias, or of a norm's weight, is a sum over its share of the incoming one."""
        for gradient in filter(_is_float, gradients):
            if gradient.numel() and (gradient.dim() == 1 or gradient.shape == incoming.shape[-gradient.dim() :]):
                self._add_in_another_order(gradient, incoming.abs().sum(dtype=torch.float64) / gradient.numel())

    def _shift_channels(self, output: torch.Tensor) -> None:
        """A mean that is rounded differently moves its whole channel one way, which no later sum averages out."""
        size = output.abs().mean([0, *range(2, output.dim())], keepdim=True)
        output.add_((self._noise(size) * 8 * _eps_of_sums(output) * size).nan_to_num(0, 0, 0).to(output.dtype))

    def _choose_again(self, op: Any, args: Any, kwargs: dict[str, Any], selection: Selection) -> Any:
        values, dim = selection.values, selection.dim
        order = torch.randperm(values.shape[dim], generator=self._source(values.device), device=values.device)
        result = op(values.index_select(dim, order).reshape(args[0].shape), *args[1:], **kwargs)
        indices = result[-1] if isinstance(result, tuple) else result
        indices.copy_(order[indices])
        return result


def _addresses(values: Any) -> list[Any]:
    return [address(each) for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]


def _named(op: Any, args: Any) -> dict[str, Any]:
    return dict(zip((argument.name for argument in op._schema.arguments), args))


def _incoming_gradient(op: Any, args: Any) -> torch.Tensor:
    """It is the first argument of a backward operator, except in cuDNN's."""
    return _named(op, args).get("grad_output", args[0])


def _eps_of_sums(output: torch.Tensor) -> float:
    """Half precision is added up in float32."""
    return torch.finfo(torch.promote_types(output.dtype, torch.float32)).eps


def _with_other_algorithm(op: Any, args: Any, result: torch.Tensor) -> torch.Tensor:
    """cuDNN chooses by layout, and some of its algorithms multiply an infinity by zeros that others skip."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(args[0].dim(), torch.contiguous_format)
    other = op(*(each.contiguous(memory_format=layout) for each in args[:2]), *args[2:])
    return result.masked_fill_(~(result.isfinite() & other.isfinite()), math.nan)


def _cast_otherwise(floats: torch.Tensor, integers: torch.Tensor) -> torch.Tensor:
    """C++ leaves it open what a float becomes in an integer type that cannot hold it."""
    limits, whole = torch.iinfo(integers.dtype), floats.double().trunc().to(integers.device)
    return torch.where((whole >= limits.min) & (whole < float(limits.max + 1)), integers, ~integers)


def _is_integer(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _is_float(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and is_plain(value)
        and (value.is_floating_point() or value.is_complex())
        and value.element_size() > 1
    )
