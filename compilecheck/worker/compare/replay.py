"""Replays one compiled call in eager mode, in the several ways that judging it can need."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compilecheck.worker.compare import eager_variants
from compilecheck.worker.compare.snapshot import Snapshot
from compilecheck.worker.compare.state_walk import Walk
from compilecheck.worker.devices import redirect

Results = dict[str, Any]  # by path: a tensor, a Python number or None
OUTPUT = "output"
GRADIENT = "gradient of "
_WOBBLES = 8


def is_output(path: str) -> bool:
    return path == OUTPUT or path.startswith((f"{OUTPUT}[", f"{OUTPUT}."))


def results_of(output: Any, roots: dict[str, Any]) -> Results:
    """All that a call leaves behind: what it returned, then its arguments and state."""
    returned, state = Walk({OUTPUT: output}), Walk(roots)
    kept = {path: value for path, value in _values(state).items() if not is_output(path)}
    return _values(returned) | returned.numbers | kept


def _values(walk: Walk) -> Results:
    return walk.tensors | {path: torch.tensor(array.copy(), device="cpu") for path, array in walk.arrays.items()}


class Call:
    """A call as it is about to happen."""

    def __init__(self, function: Any, reference: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        owner = function.__self__ if inspect.ismethod(function) else function
        is_module = isinstance(owner, torch.nn.Module)
        self.name = type(owner).__name__ if is_module else getattr(function, "__name__", type(function).__name__)
        name = "model" if is_module else "function"
        self.function, self.expected = function, reference or function
        self.roots = {"args": args, "kwargs": dict(kwargs), name: function, "reference": reference}
        self.snapshot = Snapshot(self.roots)
        self.grad_enabled = torch.is_grad_enabled()
        self.autocast = {
            device: torch.get_autocast_dtype(device) for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)
        }
        self.is_random = False

    def replay(
        self,
        function: Callable[..., Any],
        cotangents: dict[str, torch.Tensor] | None,
        mode: Any = None,
        widen: bool = False,
    ) -> Results:
        """The results of the call, or with `cotangents` the gradients that those produce."""
        with self.snapshot.on_copies(widen) as leaves, mode or contextlib.nullcontext():
            before = _random_state()
            with self._as_called():
                output = function(*self.roots["args"], **self.roots["kwargs"])
            self.is_random |= before != _random_state()
            results = results_of(output, self.roots)
            if cotangents is None:
                return results
            paths = [path for path in cotangents if getattr(results.get(path), "requires_grad", False)]
            for leaf in leaves.values():
                leaf.grad = None
            if paths:
                weights = [cotangents[path].to(results[path].dtype) for path in paths]
                torch.autograd.backward([results[path] for path in paths], weights, inputs=list(leaves.values()))
            return {
                GRADIENT + path: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
                for path, leaf in leaves.items()
            }

    @contextlib.contextmanager
    def _as_called(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.grad_enabled))
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            yield


def _random_state() -> list[bytes]:
    generators = [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
    with redirect.suspended():
        return [bytes(generator.get_state().tolist()) for generator in generators]


class Evidence:
    """Eager's results for one call. The costlier runs happen only when a difference needs them."""

    def __init__(self, call: Call, cotangents: dict[str, torch.Tensor] | None = None) -> None:
        self.call, self.cotangents = call, cotangents
        self.eager = call.replay(call.expected, cotangents)

    def _attempt(self, mode: Any, widen: bool = False) -> Results:
        try:
            # Some operators compile even in eager mode, and Dynamo would remember meeting a mode.
            with torch.compiler.set_stance("force_eager"):
                return self.call.replay(self.call.expected, self.cotangents, mode, widen)
        except Exception:  # not every program runs in float64, or under a dispatch mode
            return {}

    @functools.cached_property
    def float64(self) -> Results:
        dtypes = [tensor.dtype for tensor in self.call.snapshot.originals.values() if tensor.is_floating_point()]
        mode = eager_variants.Float64(dtypes[0] if dtypes else torch.get_default_dtype())
        # Higher-order operators, such as flex_attention, refuse a mode but take wide inputs.
        return self._attempt(mode, widen=True) or self._attempt(None, widen=True)

    @functools.cached_property
    def wobbled(self) -> list[Results]:
        return list(filter(None, (self._attempt(eager_variants.Wobble(seed)) for seed in range(_WOBBLES))))

    @functools.cached_property
    def filled(self) -> list[Results]:
        """With uninitialised memory poisoned, and with it zeroed. Empty if the call allocates none."""
        mode = eager_variants.Filled(poison=True)
        poisoned = self._attempt(mode)
        return [poisoned, self._attempt(eager_variants.Filled(poison=False))] if mode.used else []

    @functools.cached_property
    def selections(self) -> list[eager_variants.Selection]:
        mode = eager_variants.Selections()
        self._attempt(mode)
        return mode.found

    @functools.cached_property
    def reseeded(self) -> Results:
        """The results under other random numbers."""

        @contextlib.contextmanager
        def other_seed() -> Iterator[None]:
            torch.manual_seed((torch.initial_seed() + 1) % 2**63)
            yield

        return self._attempt(other_seed())
