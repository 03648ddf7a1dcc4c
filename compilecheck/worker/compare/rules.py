"""Decides whether compiled results are clearly worse than eager's. docs/internals/comparing.md has the rules."""

import dataclasses
import math
import statistics
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from compilecheck.protocol.events import Inexact
from compilecheck.protocol.outcomes import Discrepancy
from compilecheck.worker import channel
from compilecheck.worker.compare import measures, samples
from compilecheck.worker.compare.evidence import Evidence
from compilecheck.worker.compare.precision import most_rounding
from compilecheck.worker.compare.results import GRADIENT, OUTPUT, Results, is_output
from compilecheck.worker.compare.state_walk import GRAD, TANGENT
from compilecheck.worker.compare.tensor_copies import is_plain, wide_dtype

# Relative error that is always accepted: the sum of a few dozen roundings, or of two in half precision.
_RTOL = {torch.float64: 1e-11, torch.float32: 1e-5}
WORSE = 3  # how many times eager's own error is "clearly worse"
_BOLD_WORSE, _GAIN_WORSE = 1.25, 5  # the same for the coarser runs, and for a common factor
_LEAST_GAIN = 1e-3
_ALL_GAIN, _SOME_GAIN = 0.95, 0.7  # of a difference: the share that a common factor explains, wholly and in part
_ALL_ROUNDING = 0.5  # a result is mere rounding if every correct run strays by more than this share of it
_WIDE = 0.1  # a spread is wide if it would excuse an error of this share of the largest value
_LEAST_BREADTH = 8  # among fewer elements, a difference can look like a common factor by luck
_WHOLE, _BLOCKS = 1 << 24, 1 << 16  # a larger result is judged by a sample
_STRAY_SHARE, _STRAYS = 0.01, 2  # of the masks and indices that are saved for backward, so many may differ by luck
_BARELY_SUPPORTED = (torch.uint16, torch.uint32, torch.uint64)


@dataclasses.dataclass
class Difference:
    nature: str  # structure | dtype | shape | values
    detail: str
    certain: bool = True


@dataclasses.dataclass
class Tolerance:
    rtol: float | None = None
    atol: float | None = None

    @property
    def given(self) -> bool:
        return self.rtol is not None or self.atol is not None


def first_mismatch(got: Results, evidence: Evidence, tolerance: Tolerance) -> Discrepancy | None:
    """A difference that may or may not be a fault is left in `evidence.doubt`."""
    for path, expected in evidence.eager.items():
        if path in evidence.eager.private or path in got.private:
            continue
        if path in got:
            try:
                difference = _difference(path, got[path], evidence, tolerance)
            except RuntimeError as error:
                # Under CUDA graphs a new step voids what the last one left behind, such as gradients.
                if is_output(path) or "CUDAGraphs" not in str(error):
                    raise
                continue
        elif is_output(path) or (path.endswith((GRAD, TANGENT)) and path.rpartition(".")[0] in got):
            difference = Difference("structure", f"missing; eager has {_brief(expected)}")
        else:
            continue
        if difference and evidence.drew_otherwise and difference.nature != "dtype":
            # One number can choose a branch or a size, so no run with yet other numbers bounds what they explain.
            difference = Difference(
                difference.nature, f"compiled drew other random numbers ({difference.detail})", False
            )
        if difference and difference.certain:
            return discrepancy(path, difference.nature, difference.detail, evidence)
        if difference:
            evidence.doubt = evidence.doubt or f"{evidence.shown(path)}: {difference.detail}"
    for path in got:
        if is_output(path) and path not in evidence.eager and not evidence.doubt:
            return Discrepancy("output", "structure", f"{path}: eager returns no such value")
    return None


def discrepancy(path: str, nature: str, detail: str, evidence: Evidence) -> Discrepancy:
    where = "" if path == OUTPUT else f"{evidence.shown(path.removeprefix(GRADIENT))}: "
    return Discrepancy(
        "gradient" if path.startswith(GRADIENT) else "output" if is_output(path) else "state", nature, where + detail
    )


def warn_if_empty(results: Results) -> None:
    """Warn when the values could not have shown a bug."""
    tensors = [
        value
        for path, value in results.items()
        if isinstance(value, torch.Tensor) and (is_output(path) or path.startswith(GRADIENT))
        if path not in results.absent
    ]
    tensors = [dense for dense in map(_dense, tensors) if dense is not None and dense.is_floating_point()]
    tensors = [samples.evenly(each, _BLOCKS).of(each) if each.numel() > _WHOLE else each for each in tensors]
    total = sum(tensor.numel() for tensor in tensors)
    what = "gradients" if any(path.startswith(GRADIENT) for path in results) else "outputs"
    for label, test in (("NaN", lambda t: t != t), ("zero", lambda t: t == 0)):
        count = sum(int(test(tensor).sum()) for tensor in tensors)
        if total and count >= 0.97 * total:
            share = "all" if count == total else "nearly all"
            channel.warn(f"{share} {what} are {label} in eager too, so comparing them says little")


def _brief(value: Any) -> str:
    return f"a tensor of shape {tuple(_shape(value))}" if isinstance(value, torch.Tensor) else repr(value)


def _shape(tensor: torch.Tensor) -> Any:
    return [tuple(part.shape) for part in tensor.unbind()] if tensor.is_nested else tensor.shape


def _dense(value: Any) -> torch.Tensor | None:
    if value is None:
        return None
    if not isinstance(value, torch.Tensor):
        fits = not isinstance(value, float) and abs(value) < 2**63
        return torch.tensor(value, dtype=torch.int64 if fits else torch.float64, device="cpu")
    tensor = value.detach()
    if tensor.is_meta:
        return None
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _difference(path: str, value: Any, evidence: Evidence, tolerance: Tolerance) -> Difference | None:
    expected = evidence.eager[path]
    if isinstance(value, torch.Tensor) != isinstance(expected, torch.Tensor) or (value is None) != (expected is None):
        return Difference("structure", f"{_brief(value)}, but {_brief(expected)} in eager")
    if isinstance(expected, torch.Tensor):
        if value.dtype != expected.dtype:
            return Difference("dtype", f"{value.dtype}, but {expected.dtype} in eager")
        if _shape(value) != _shape(expected):
            return Difference("shape", f"shape {tuple(_shape(value))}, but {tuple(_shape(expected))} in eager")
        if value.device != expected.device:
            return Difference("structure", f"on {value.device}, but on {expected.device} in eager")
        if _have_equal_parts(value, expected):
            return None
    got, eager = _dense(value), _dense(expected)
    if got is None or eager is None or (got.dtype == eager.dtype and torch.equal(got, eager)):
        return None
    if path in evidence.internal:
        tolerance = Tolerance()  # the user's own is meant for what the program sees
    else:
        channel.send(Inexact())
    if eager.numel() > _WHOLE:
        evidence.samples[path] = sample = samples.worst(got, eager, _BLOCKS)
        got, eager = sample.of(got), sample.of(eager)
    if not tolerance.given and _rounds_as_before(got, eager, evidence.rounding.get((path, eager.shape), 0)):
        return None
    # A Python float may well have come from a float32 tensor.
    precision = eager.dtype if isinstance(expected, torch.Tensor) else torch.float32
    values = _Values(path, got, eager, evidence)
    wrong = values.wrong_floats(precision, tolerance) if eager.is_floating_point() else values.wrong_integers()
    if wrong.any():
        return values.explain(wrong)
    if evidence.of_gradients and eager.is_floating_point():
        plain = most_rounding(evidence.dtypes, precision) * measures.largest(values.eager)
        evidence.allowed_much |= measures.largest(values.got - values.eager) > plain
    return None


def _have_equal_parts(got: torch.Tensor, eager: torch.Tensor) -> bool:
    """For a subclass such as a quantised weight, which has only the few operators that its layer needs."""
    if type(got) is not type(eager) or not is_traceable_wrapper_subclass(got):
        return False
    pairs = [(getattr(got, name), getattr(eager, name)) for name in got.__tensor_flatten__()[0]]
    tensors = [(a, b) for a, b in pairs if isinstance(a, torch.Tensor)]
    return all(_have_equal_parts(a, b) or (is_plain(a) and torch.equal(a, b)) for a, b in tensors)


def _rounds_as_before(got: torch.Tensor, eager: torch.Tensor, known: float) -> bool:
    """Settles most results of a long run, in few passes and with no copy in float64."""
    if not known or eager.element_size() == 1:  # float8 has no arithmetic
        return False
    return float((got - eager).abs_().max()) <= WORSE * known * measures.ordinary_largest(eager)


def _computable(tensor: torch.Tensor) -> torch.Tensor:
    """torch can store the wider unsigned integers, but has few operators for them. int64 keeps all their bits."""
    return tensor.to(torch.int64 if tensor.dtype in _BARELY_SUPPORTED else wide_dtype(tensor.dtype))


class _Values:
    """One result whose values differ from eager's."""

    def __init__(self, path: str, got: torch.Tensor, eager: torch.Tensor, evidence: Evidence) -> None:
        self.path, self.evidence, self.sample = path, evidence, evidence.samples.get(path)
        self.got, self.eager = _computable(got), _computable(eager)
        self.is_unsigned = not eager.dtype.is_signed
        self.undefined = torch.zeros_like(self.eager, dtype=torch.bool)
        self.doubt: str | None = None  # why the elements that count as wrong may be right after all

    def _from(self, results: Results) -> torch.Tensor | None:
        other = _dense(results.get(self.path))
        if other is not None and self.sample and other.shape == self.sample.shape:
            other = self.sample.of(other)
        if other is None or other.shape != self.eager.shape:
            return None
        return other.to(self.eager.dtype).masked_fill(self.undefined, 0)

    def _forget_uninitialised(self) -> None:
        """Any bytes are right in memory that the program never wrote, so every run gets zeros there."""
        runs = [run for run in map(self._from, self.evidence.filled) if run is not None]
        if len(runs) == 2:
            poisoned, zeroed = runs
            self.undefined = poisoned.isnan() & ~zeroed.isnan() if zeroed.is_floating_point() else poisoned != zeroed
            self.got, self.eager = self.got.masked_fill(self.undefined, 0), self.eager.masked_fill(self.undefined, 0)

    def _from_each(self, runs: list[Results]) -> list[torch.Tensor]:
        return [other for other in map(self._from, runs) if other is not None]

    def _variants(self) -> list[torch.Tensor]:
        return self._from_each([*self.evidence.wobbled, *self.evidence.with_other_ties])

    def _correct_runs(self) -> list[torch.Tensor]:
        return [*self._from_each([self.evidence.float64, self.evidence.cut_to_tf32]), *self._variants()]

    def _bold_variants(self) -> list[torch.Tensor]:
        return self._from_each(self.evidence.boldly_wobbled)

    def wrong_integers(self) -> torch.Tensor:
        self._forget_uninitialised()
        wrong = self.got != self.eager
        if self.path in self.evidence.internal and self._are_strays(wrong):
            return torch.zeros_like(wrong)
        for selection in self.evidence.selections if self.eager.dtype == torch.int64 else ():
            chosen, values, dim = selection.indices, selection.values, selection.dim
            if chosen.device != self.eager.device or not torch.equal(chosen.flatten(), self.eager.flatten()):
                continue
            mine = self.got.reshape(chosen.shape)
            inside = (mine >= 0) & (mine < values.shape[dim])
            picked, best = values.gather(dim, mine * inside), values.gather(dim, chosen)
            tied = picked == best
            if values.is_floating_point():
                tied = torch.isclose(picked.double(), best.double(), _rtol(values.dtype), 0, equal_nan=True)
            if selection.distinct and (mine.sort(dim).values.diff(dim=dim) == 0).any():
                return wrong
            bad = ~(inside & tied).reshape(wrong.shape)
            # Wobbling breaks exact ties too, but only towards indices that would pass above.
            return bad & ~self._matches_a_variant() if bad.any() else bad
        # Rounding or a tie decides an element if a correct run can change it.
        for other in self._correct_runs():
            wrong &= other == self.eager
        return wrong

    def _are_strays(self, wrong: torch.Tensor) -> bool:
        """Among millions of values some lie so near a threshold that rounding decides, and few runs show which."""
        allowed = _STRAYS + _STRAY_SHARE * wrong.numel()
        if wrong.sum() <= allowed:
            return True
        exact = self._from(self.evidence.float64)
        return exact is not None and bool(wrong.sum() <= allowed + WORSE * (exact != self.eager).sum())

    def _matches_a_variant(self) -> torch.Tensor:
        matches = torch.zeros_like(self.eager, dtype=torch.bool)
        for other in self._correct_runs():
            matches |= other == self.got
        return matches

    def wrong_floats(self, precision: torch.dtype, tolerance: Tolerance) -> torch.Tensor:
        rtol = _rtol(precision) if tolerance.rtol is None else tolerance.rtol

        def beyond(centre: torch.Tensor, noise: torch.Tensor | float) -> torch.Tensor:
            # Without `atol`, an element near zero is measured against the tensor's typical size.
            floor = rtol * measures.typical(centre) if tolerance.atol is None else tolerance.atol
            floor += torch.finfo(precision).tiny  # denormals may be flushed
            close = (self.got - centre).abs() <= rtol * centre.abs() + floor + WORSE * noise
            return ~((close & centre.isfinite()) | measures.same(self.got, centre))

        known = self.evidence.rounding.get((self.path, self.eager.shape), 0)
        usual = known and not tolerance.given and known * measures.ordinary_largest(self.eager)
        if (wrong := beyond(self.eager, usual)).any():
            self._forget_uninitialised()
            wrong = beyond(self.eager, 0)
        if not wrong.any():
            return wrong
        exact = self._from(self.evidence.float64)
        if not tolerance.given and self._is_scaled(exact, precision):
            return wrong
        if exact is not None:
            if measures.norm(self.eager - exact) <= 0.1 * measures.norm(exact):
                wrong &= beyond(exact, measures.noise(exact, [self.eager]))
                self._remember_rounding(exact, precision)
            elif measures.norm(self.got - exact) <= 0.5 * measures.norm(self.eager - exact):
                # Eager is far off itself. That is no licence for any error, but doing better is right.
                wrong &= ~(self.got.isfinite() & exact.isfinite())
            wrong &= ~measures.same(self.got, exact.to(precision).double())  # such as an overflow in eager alone
            wrong &= self.eager.isfinite() | ~exact.to(precision).isfinite()  # eager has no answer to hold against it
        if not wrong.any() or tolerance.given:
            return wrong
        variants = self._from_each(self.evidence.wobbled)
        strays = measures.noise(self.eager, variants)
        allowed, size = WORSE * measures.largest(strays), measures.largest(self.eager)
        swings = allowed > size > 0
        for other in variants:
            wrong &= (other.isfinite() & self.eager.isfinite()) | measures.same(other, self.eager)
        if swings and exact is not None:
            # Near a pole eight runs do not show how far rounding can go. It can go as far as the float64 run.
            wrong &= ~(((self.got - self.eager) * (exact - self.got) >= 0) & self.got.isfinite())
        centre = self._nearest_with_cut_inputs()
        differing, wrong = wrong, wrong & beyond(centre, strays)
        if not wrong.any() and is_output(self.path) and allowed > _WIDE * size > 0:
            wrong = self._wrong_as_a_whole(differing, centre, variants)
            if wrong.any():
                return wrong
        if wrong.any() and self.evidence.jumps:
            # Eight runs can all miss a jump that the compiled run met. Coarser ones meet it, and it is no larger there.
            wrong &= beyond(centre, measures.noise(self.eager, self._bold_variants()) * _BOLD_WORSE / WORSE)
            self.evidence.allowed_much = True
        if wrong.any() and (own := self._own_formula()):
            wrong &= beyond(self.eager, measures.noise(self.eager, own))
        elif not wrong.any() and swings and is_output(self.path):
            self._warn_of_swings()
        if wrong.any() and (tied := self._from_each(self.evidence.with_other_ties)):
            # Another choice can move a result by any amount, so only meeting such a run's value shows it to be right.
            for other in tied:
                wrong &= beyond(other, strays)
            if not (wrong & beyond(self.eager, measures.noise(self.eager, tied))).any():
                self.doubt = "compiled may have chosen another of several tied values"
        return wrong

    def _nearest_with_cut_inputs(self) -> torch.Tensor:
        """Each kernel may cut its inputs to TF32, so a value is right from eager's to that of a run where all do."""
        cut = self._from(self.evidence.cut_to_tf32)
        if cut is None:
            return self.eager
        nearest = self.got.clamp(torch.minimum(self.eager, cut), torch.maximum(self.eager, cut))
        return nearest.where(nearest.isfinite() & cut.isfinite() & self.eager.isfinite(), self.eager)

    def _wrong_as_a_whole(
        self, differing: torch.Tensor, centre: torch.Tensor, variants: list[torch.Tensor]
    ) -> torch.Tensor:
        """One value that crosses a threshold in one run widens the spread for all elements, and so hides any error."""
        distances = [measures.norm(other - self.eager) for other in variants]
        nearest = min(measures.norm((self.got - other) * differing) for other in (centre, *self._variants()))
        if nearest <= WORSE * statistics.median(distances):
            return torch.zeros_like(differing)
        if self.evidence.with_other_ties or nearest <= WORSE * max(distances):
            self.doubt = "compiled differs by more than rounding usually explains, but rounding can make it jump"
        return differing

    def _warn_of_swings(self) -> None:
        if self.evidence.is_about_a_call:
            shown = self.evidence.shown(self.path)
            channel.warn(f"{shown} swings widely with rounding or ties, so comparing it says little")

    def _is_scaled(self, exact: torch.Tensor | None, precision: torch.dtype) -> bool:
        """Whether the whole result is too large or too small by one factor, which no spread of roundings excuses."""
        own = measures.gain(self.got, self.eager)
        floor = most_rounding(self.evidence.dtypes, precision)
        from_exact = own if exact is None else measures.gain(self.got, exact)
        if min(own, from_exact) <= max(floor, _LEAST_GAIN) or not (variants := self._variants()):
            return False
        if measures.gain(self.got, self._nearest_with_cut_inputs()) < own / 2:
            return False  # cutting to TF32 shrinks the result of every layer
        others = variants if exact is None else [*variants, exact]
        if all(measures.norm(other - self.eager) > _ALL_ROUNDING * measures.norm(self.eager) for other in others):
            return False  # a result that is 0 in theory: eager's is only a remainder, and has no scale to keep
        if not self.evidence.jumps:
            return own > _GAIN_WORSE * max(measures.gain(other, self.eager) for other in others)
        # A jump can be of any size, but it adds or drops a few terms, and so does not scale every element alike.
        if measures.breadth(self.eager) < _LEAST_BREADTH or measures.share_of_gain(self.got, self.eager) < _ALL_GAIN:
            return False
        return all(
            measures.share_of_gain(other, self.eager) < _SOME_GAIN for other in [*others, *self._bold_variants()]
        )

    def _own_formula(self) -> list[torch.Tensor]:
        """Runs of torch's own code that rounds otherwise once it is compiled: Adam then counts steps in float32."""
        own = self._from(self.evidence.by_torchs_formulas)
        if own is None or not 0 < measures.norm(own - self.eager) < 1e-3 * measures.norm(self.eager):
            return []
        return self._from_each(self.evidence.wobbled_by_torchs_formulas)

    def _remember_rounding(self, exact: torch.Tensor, precision: torch.dtype) -> None:
        """Spare later calls the float64 run, if eager's error is no more than this precision explains."""
        evidence, scale = self.evidence, measures.ordinary_largest(self.eager)
        error = scale and measures.largest(self.eager - exact) / scale
        is_plain = error <= most_rounding(evidence.dtypes, precision)
        evidence.rounding[self.path, self.eager.shape] = error if is_plain else 0

    def explain(self, wrong: torch.Tensor) -> Difference:
        gap = (self.got.double() - self.eager.double()).abs().nan_to_num(math.inf, math.inf)
        worst = int(torch.where(wrong, gap, -1).flatten().argmax())
        position, shape = (self.sample.positions[worst], self.sample.shape) if self.sample else (worst, wrong.shape)
        at = [int(index) for index in torch.unravel_index(torch.as_tensor(position, device="cpu"), shape or (1,))]
        values = [
            None if tensor is None else tensor.flatten()[worst].item()
            for tensor in (self.got, self.eager, self._from(self.evidence.float64))
        ]
        digits = 17 if f"{values[0]:.9g}" == f"{values[1]:.9g}" else 9
        got, eager, exact = (None if value is None else self._shown(value, digits) for value in values)
        detail = f"compiled {got}, eager {eager}"
        if exact is not None and self.eager.is_floating_point():
            detail += f", float64 {exact}"
        if self.eager.is_floating_point() and (off := float(gap.flatten()[worst])) < math.inf:
            detail += f" (off by {off:.3g})"
        if self.sample:
            count = len(self.sample.positions[wrong.cpu()].unique())
            detail = f"at least {count} of {math.prod(shape)} elements differ; worst at {at}: {detail}"
        elif wrong.numel() > 1:
            detail = f"{int(wrong.sum())} of {wrong.numel()} elements differ; worst at {at}: {detail}"
        distance = measures.norm(self.got.double() - self.eager.double())
        is_open = self.evidence.is_random and not self.evidence.drew_otherwise
        reseeded = map(self._from, self.evidence.reseeded) if is_open else ()
        for other in (each for each in reseeded if each is not None):
            spread = measures.norm(other.double() - self.eager.double())
            # Once one result may rest on other numbers, so may all that the same numbers reach.
            is_alike = 0.3 * spread < distance < 3 * spread and self.got.isfinite().all()
            if is_alike or (self.evidence.doubt and spread):
                self.evidence.may_have_drawn_otherwise = True
                return Difference("values", f"compiled may have drawn other random numbers ({detail})", False)
        if self.doubt:
            return Difference("values", f"{self.doubt} ({detail})", False)
        if exact is None and not self.evidence.wobbled and distance < 0.05 * measures.norm(self.eager.double()):
            return Difference("values", f"no float64 run was possible to judge a small gap ({detail})", False)
        return Difference("values", detail)

    def _shown(self, value: float, digits: int) -> str:
        if isinstance(value, float):
            return f"{value:.{digits}g}"
        return str(value % 2**64 if self.is_unsigned and value < 0 else value)


def _rtol(dtype: torch.dtype) -> float:
    return _RTOL.get(dtype, 2 * torch.finfo(dtype).eps)
