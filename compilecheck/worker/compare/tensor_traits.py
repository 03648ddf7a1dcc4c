"""Compares what a program can see of tensors beyond their values: shared memory, strides and autograd."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from compilecheck.protocol.outcomes import Discrepancy
from compilecheck.worker.compare import rules
from compilecheck.worker.compare.call_evidence import CallEvidence
from compilecheck.worker.compare.results import GRADIENT, Results, is_output
from compilecheck.worker.compare.state_walk import GRAD, TANGENT
from compilecheck.worker.compare.tensor_copies import is_plain

_NAMED = 3


class TraitDifference(NamedTuple):
    discrepancy: Discrepancy
    intended: str | None = None  # why torch allows it, if it does
    worth_a_warning: bool = True


def of_call(got: Results, evidence: CallEvidence) -> Iterator[TraitDifference]:
    eager = evidence.eager
    paths = [
        path
        for path in eager
        if path not in eager.private and path not in got.private
        if not path.endswith((GRAD, TANGENT)) and all(isinstance(run.get(path), torch.Tensor) for run in (got, eager))
    ]
    yield from _histories(paths, got, evidence)
    paths = [path for path in paths if _memory(got[path]) and _memory(eager[path])]
    yield from _aliases(paths, got, evidence)
    if moved := [path for path in paths if _layout(got[path]) != _layout(eager[path])]:
        # Most transformers have such a tensor inside their cache, where it never matters.
        path = next((each for each in moved if each in eager.returned), moved[0])
        detail = f"strides {got[path].stride()}, but {eager[path].stride()} in eager"
        found = rules.discrepancy(path, "strides", detail, evidence)
        yield TraitDifference(found, "PyTorch does not promise eager's layout", path in eager.returned)


def of_gradients(got: Results, evidence: CallEvidence, watched_in_vain: list[str]) -> Iterator[TraitDifference]:
    eager = evidence.eager
    for path in watched_in_vain:
        detail = "retain_grad and hooks miss the gradient that reaches it through the call's other results"
        found = rules.discrepancy(GRADIENT + path, "autograd", detail, evidence)
        yield TraitDifference(found, "A compiled graph is a single step of autograd")
    for path in sorted(got.absent - eager.absent):
        if path in eager:
            yield TraitDifference(rules.discrepancy(path, "structure", "None, but a tensor in eager", evidence))
    if zeros := [path for path in got if path in eager.absent and path not in got.absent]:
        listed = ", ".join(evidence.shown(path.removeprefix(GRADIENT)) for path in zeros[:_NAMED])
        more = f" and {len(zeros) - _NAMED} more" if len(zeros) > _NAMED else ""
        yield TraitDifference(
            Discrepancy("gradient", "structure", f"{listed}{more}: the gradient is zeros, but None in eager"),
            "PyTorch sends zeros through an output that the loss does not use, so an optimiser updates these too",
        )


def _history(tensor: torch.Tensor) -> str:
    if not tensor.requires_grad:
        return "requires_grad is False"
    return "it is a leaf that requires grad" if tensor.is_leaf else "it requires grad and has a grad_fn"


def _histories(paths: list[str], got: Results, evidence: CallEvidence) -> Iterator[TraitDifference]:
    for path in paths:
        ours, theirs = got[path], evidence.eager[path]
        # A view made under no_grad says that it requires grad, yet passes none on.
        if any(each._is_view() and each.requires_grad and each.is_leaf for each in (ours, theirs)):
            continue
        # Real arguments can be views of each other, and so gain a history that their copies do not.
        if _history(ours) != _history(theirs) and (is_output(path) or theirs.requires_grad):
            copy = evidence.copying.get(path)
            if copy is not None and _history(copy) == _history(ours):  # eager returned its argument, as dropout may
                continue
            detail = f"{_history(ours)}, but in eager {_history(theirs)}"
            yield TraitDifference(rules.discrepancy(path, "autograd", detail, evidence))


def _memory(tensor: Any) -> Any:
    """What tells the tensor's memory from other memory. None if it has none."""
    with contextlib.suppress(RuntimeError):  # a later step of a CUDA graph has voided it
        if isinstance(tensor, torch.Tensor) and is_plain(tensor) and tensor.numel():
            return (address := tensor.untyped_storage().data_ptr()) and (tensor.device, address)
    return None


def _layout(tensor: torch.Tensor) -> list[int]:
    return [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]


def _aliases(paths: list[str], got: Results, evidence: CallEvidence) -> Iterator[TraitDifference]:
    for a, b in _shared_only_in(got, evidence.eager, paths):
        detail = f"it shares memory with {evidence.shown(b)}, but not in eager"
        yield TraitDifference(rules.discrepancy(a, "aliasing", detail, evidence))
    for a, b in _shared_only_in(evidence.eager, got, paths):
        detail = f"in eager it shares memory with {evidence.shown(b)}, but not when compiled"
        found = rules.discrepancy(a, "aliasing", detail, evidence)
        if _overlap(evidence.copying.get(a), evidence.copying.get(b)):
            yield TraitDifference(found)
        else:
            yield TraitDifference(found, "Operators such as reshape and dropout may return either a view or a copy")
            return


def _shared_only_in(one: Results, other: Results, paths: list[str]) -> Iterator[tuple[str, str]]:
    groups: dict[Any, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        groups[_memory(one[path])][_memory(other[path])].append(path)
    for group in groups.values():
        for first, second in itertools.combinations(group.values(), 2):
            yield from ((a, b) for a in first for b in second if _overlap(one[a], one[b]))


def _overlap(a: Any, b: Any) -> bool:
    """Whether a write to one changes the other. Parts of one buffer need not touch."""
    if not _memory(a) or _memory(a) != _memory(b):
        return False
    marks = torch.zeros(a.untyped_storage().nbytes(), dtype=torch.bool, device=a.device)

    def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
        width = tensor.element_size()
        shape = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride())]
        strides = [stride * width for stride in tensor.stride()]
        return marks.as_strided([*shape, width], [*strides, 1], tensor.storage_offset() * width)

    bytes_of(a).fill_(True)
    return bool(bytes_of(b).any())
