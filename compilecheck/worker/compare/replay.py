"""Replays one compiled call in eager mode, on copies of its state."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

from compilecheck.worker.compare import claims, generators, memory, surroundings, tripwire, turns
from compilecheck.worker.compare.draws import GraphDraws, OtherDraws, SameDraws
from compilecheck.worker.compare.lending import Written
from compilecheck.worker.compare.results import GRADIENT, Results, results_of, zeros_for
from compilecheck.worker.compare.snapshot import Snapshot
from compilecheck.worker.compare.state_walk import Fact, Walk
from compilecheck.worker.compare.surroundings import CannotReplay

_FRESH_STARTS = 3  # after so many, all large data is copied


def owner_of(function: Any, args: tuple[Any, ...]) -> Any:
    """The module that is called, if there is one, and else the function."""
    owner = function.__self__ if inspect.ismethod(function) else function
    if args and (function is torch.nn.Module.__call__ or function is torch.nn.Module._call_impl):  # a compiled class
        owner = args[0]
    if isinstance(owner, torch.nn.parallel.DistributedDataParallel):
        owner = owner.module
    return owner if isinstance(owner, torch.nn.Module) else function


def name_of(owner: Any) -> str:
    own = type(owner).__name__
    return own if isinstance(owner, torch.nn.Module) else getattr(owner, "__name__", own)


class Call:
    """A call as it is about to happen."""

    def __init__(self, function: Any, reference: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.owner = owner_of(function, args)
        self.name = name_of(self.owner)
        self.function, self.expected = function, reference or function
        hooks = torch.nn.modules.module
        self.roots = {
            "args": args,
            "kwargs": dict(kwargs),
            "function": function,
            "reference": reference,
            "hooks": [*hooks._global_forward_pre_hooks.values(), *hooks._global_forward_hooks.values()],
        }
        self.grad_enabled = torch.is_grad_enabled()
        self._lends = not self.grad_enabled  # by the time of a backward pass, the weights may have changed
        self.snapshot = Snapshot(self.roots, self._lends)
        self.work_of_other_threads = turns.work_of_other_threads()
        self.autocast = {
            device: torch.get_autocast_dtype(device) for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)
        }
        self.is_random = False
        self.drew_otherwise = False  # the compiled call left torch's generators in another state than any replay
        self.claim: claims.Claim = claims.nowhere  # where replays take the path that is taken when compiling
        self.draws: list[GraphDraws] = []  # the random numbers that replays get, once the compiled call has run
        self._replayed = False

    def results(self, output: Any) -> Results:
        return results_of(output, self.roots, self.snapshot.is_left)

    def facts(self) -> dict[str, Fact]:
        """The Python state as it is now."""
        return Walk(self.roots, self.snapshot.is_left).facts

    def replay(
        self,
        function: Callable[..., Any],
        cotangents: dict[str, torch.Tensor] | None,
        mode: Any = None,
        widen: bool = False,
        own_draws: bool = False,
    ) -> Results:
        """The results of the call, or with `cotangents` the gradients that those produce."""
        first, self._replayed = not self._replayed, True
        starts, is_plain = 0, mode is None and cotangents is None and not widen
        while True:
            try:
                same_draws = SameDraws(self.draws, not widen, is_plain) if self.draws and not own_draws else None
                return self._run(function, cotangents, mode, widen, same_draws)
            except Written:
                if not first:
                    raise CannotReplay("they write to a weight that had not been copied") from None
                self._lends = False
            except (tripwire.Touched, Exception) as error:
                touched = isinstance(error, tripwire.Touched)
                if touched and not first:
                    raise CannotReplay("they use large Python data that had not been copied") from None
                if not (first and (self.snapshot.left or self.snapshot.lent)) or memory.has_run_out(error):
                    raise
                self._lends &= touched  # not every program runs under the mode that guards lent weights
                starts += 1
                # Code in C refuses a tripwire without touching it.
                for data in self.snapshot.left.values() if starts > _FRESH_STARTS or not touched else ():
                    tripwire.mark_used(data)
            # The real call has yet to run, so the state is still as it was.
            self.snapshot = Snapshot(self.roots, self._lends)

    def _run(
        self,
        function: Callable[..., Any],
        cotangents: dict[str, torch.Tensor] | None,
        mode: Any,
        widen: bool,
        same_draws: SameDraws | None,
    ) -> Results:
        with surroundings.unnoticed() as printed, self.snapshot.on_copies(widen) as leaves, ExitStack() as stack:
            before = generators.state()
            stack.enter_context(same_draws or contextlib.nullcontext())
            if self.claim is not claims.nowhere:
                stack.enter_context(claims.claiming(self.claim))
            stack.enter_context(mode or contextlib.nullcontext())
            with self._as_called():
                output = function(*self.roots["args"], **self.roots["kwargs"])
            results = self.results(output)
            if same_draws and not same_draws.is_used_up:
                raise OtherDraws
            if cotangents is not None:
                after_forward = generators.state()
                results = self._differentiate(results, cotangents, leaves)
                if generators.state() != after_forward:  # a checkpoint puts the generators back
                    raise CannotReplay("their backward pass draws random numbers of its own")
            stack.close()
            results.other_distribution = same_draws.other_distribution if same_draws else None
            results.had_the_kernels_numbers = bool(same_draws and same_draws.has_matched)
            results.printed = "".join(printed)
            results.random_state = generators.state()
            self.is_random |= before != results.random_state
            return results

    def _differentiate(
        self, results: Results, cotangents: dict[str, torch.Tensor], leaves: dict[str, torch.Tensor]
    ) -> Results:
        paths = [path for path in cotangents if getattr(results.get(path), "requires_grad", False)]
        for leaf in leaves.values():
            leaf.grad = None
        if outputs := [results[path] for path in paths]:
            weights = [cotangents[path].to(results[path].dtype) for path in paths]
            # Naming the inputs keeps gradients away from tensors that were not copied. Reentrant checkpoints forbid it.
            inputs = None if _has_reentrant_checkpoint(outputs) else list(leaves.values())
            torch.autograd.backward(outputs, weights, inputs=inputs)
        gradients = Results({GRADIENT + path: leaf.grad for path, leaf in leaves.items()})
        gradients.absent = {path for path, gradient in gradients.items() if gradient is None}
        gradients.update({path: zeros_for(leaves[path.removeprefix(GRADIENT)]) for path in gradients.absent})
        gradients.facts = {path: fact for path, fact in self.facts().items() if results.facts.get(path, fact) != fact}
        return gradients

    @contextlib.contextmanager
    def _as_called(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.grad_enabled))
            for device in ("cpu", "cuda"):
                if device in self.autocast or torch.is_autocast_enabled(device):
                    dtype = self.autocast.get(device)
                    stack.enter_context(torch.autocast(device, dtype, dtype is not None, cache_enabled=False))
            yield


def history(tensors: list[torch.Tensor]) -> Iterator[tuple[Any, int]]:
    """Every edge of the autograd graph behind these tensors."""
    pending, seen = [tensor.grad_fn for tensor in tensors], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield from node.next_functions
            pending += [earlier for earlier, _ in node.next_functions]


def _has_reentrant_checkpoint(outputs: list[torch.Tensor]) -> bool:
    nodes = [*(output.grad_fn for output in outputs), *(node for node, _ in history(outputs))]
    return any(type(node).__name__ == "CheckpointFunctionBackward" for node in nodes)
