"""All that one run of a call leaves behind."""

from collections.abc import Callable
from typing import Any

import torch

from compilecheck.worker.compare.state_walk import Fact, Walk
from compilecheck.worker.compare.tensor_copies import is_discarded, unwrapped

OUTPUT = "output"
GRADIENT = "gradient of "


class Results(dict[str, Any]):
    """By path: a tensor, a returned Python number or None."""

    def __init__(self, *values: Any) -> None:
        super().__init__(*values)
        self.facts: dict[str, Fact] = {}  # the Python state; for a backward pass, only what that changed
        self.returned: set[str] = set()  # the tensors that are handed back as such, not inside an object
        self.absent: set[str] = set()  # gradients that are None, and stand here as zeros
        self.private: set[str] = set()  # tensors that a library keeps for itself, or that freezing has discarded
        self.random_state: tuple[bytes, ...] = ()  # of torch's generators, after a replay
        self.printed = ""
        self.other_distribution: str | None = None  # how the compiled code's random numbers differ from eager's
        self.had_the_kernels_numbers = False  # for certain, in every random operator

    def without_history(self) -> "Results":
        """A run's autograd graph holds all its activations, which nobody needs who only looks at the values."""
        self.update({path: each.detach() for path, each in self.items() if isinstance(each, torch.Tensor)})
        return self


def is_output(path: str) -> bool:
    return path == OUTPUT or path.startswith((f"{OUTPUT}[", f"{OUTPUT}."))


def results_of(output: Any, roots: dict[str, Any], leave: Callable[[Any], bool] = lambda value: False) -> Results:
    """What a call returned, then its arguments and state."""
    returned, state = Walk({OUTPUT: output}, leave), Walk(roots, leave)
    results = Results(_values(returned) | returned.numbers | _values(state))
    results.facts, results.returned = returned.facts | state.facts, returned.plain
    results.private = state.private | {path for path, tensor in state.tensors.items() if is_discarded(tensor)}
    return results


def zeros_for(tensor: torch.Tensor) -> torch.Tensor:
    """Stands for a gradient that is None, in no memory."""
    return tensor.new_zeros(()).expand(tensor.shape) if type(tensor) is torch.nn.Parameter else torch.zeros_like(tensor)


def _values(walk: Walk) -> dict[str, torch.Tensor]:
    tensors = {path: unwrapped(tensor) for path, tensor in walk.tensors.items()}
    for path, tensor in tensors.items():
        if path.endswith("]['step']") and tensor.dim() == 0:  # Dynamo moves an optimiser's count to the GPU
            tensors[path] = tensor.cpu()
    return tensors | {path: torch.tensor(array.copy(), device="cpu") for path, array in walk.arrays.items()}
