"""Keeps the inputs of one run of a graph for its twin, with as few copies as will do."""

from collections.abc import Sequence
from typing import Any

import torch

from compilecheck.worker.compare import memory
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.lending import address, written_arguments
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.tensor_copies import Copier, as_plain, is_plain
from compilecheck.worker.hooks.graph_runs import Graph


class Inputs:
    """`values` are as they were before the kernels ran. Nothing may write to them: most are the program's own."""

    def __init__(self, graph: Graph, given: Sequence[Any], in_main_memory: bool) -> None:
        placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        weights = {at for at, each in enumerate(given) if isinstance(each, torch.nn.Parameter)}
        given = [as_plain(each) if isinstance(each, torch.Tensor) else each for each in given]
        tensors = {at: each for at, each in enumerate(given) if isinstance(each, torch.Tensor)}
        if len(placeholders) != len(given) or not all(map(is_plain, tensors.values())):
            raise CannotReplay("their inputs are not plain tensors")
        targets = {
            operators.viewed(each)
            for node in graph.nodes
            for each in written_arguments(node.target, node.args, node.kwargs)
        }
        written = {at for at, node in enumerate(placeholders) if node in targets} | graph.overwritten
        self.written = {at: tensors[at] for at in written & tensors.keys()}  # they hold results afterwards
        shared = set(map(address, self.written.values())) - {None}
        self.changing = {at for at, each in tensors.items() if at in self.written or address(each) in shared}
        # A backward graph frees what forward saved as it goes, and uses that memory again.
        spent = tensors.keys() - weights if graph.is_backward else set()
        copied = self.changing | spent
        stays = not in_main_memory and memory.is_ample(memory.gpu_bytes(tensors[at] for at in copied))
        copy = Copier(device=None if stays else torch.device("cpu"))
        self.values = [copy(each) if at in copied else own_view(each) for at, each in enumerate(given)]
        self.devices = [getattr(each, "device", None) for each in given]
        self.unchanged = [self.values[at] for at in tensors.keys() - copied]


def own_view(value: Any) -> Any:
    """Shares a tensor's memory, but not its sizes or its history. A generator is copied, as using it changes it."""
    if isinstance(value, torch.Generator):
        return value.clone_state()
    return value.detach() if isinstance(value, torch.Tensor) else value
