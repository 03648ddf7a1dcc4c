"""A backend that writes down each graph Dynamo captures, with a sketch of every value in it."""

from typing import Any

import torch

from compilecheck.protocol.probes import CapturedGraph, Sketch, TensorSketch
from compilecheck.worker import channel

_LITERAL_ELEMENTS = 32  # smaller tensors are kept whole
_OUTLIER, _ORDINARY = 100, 5


def _sketch(value: Any) -> Sketch:
    if isinstance(value, tuple | list):
        return [_sketch(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return repr(value) if isinstance(value, bool | int | float) else "None"
    numbers = value.detach().abs() if value.is_complex() else value.detach()
    finite = numbers.double()[numbers.isfinite()]
    low, high = (finite.min().item(), finite.max().item()) if finite.numel() else (0, 0)
    literal = repr(value.tolist()) if value.numel() <= _LITERAL_ELEMENTS and not value.is_complex() else None
    layout = list(value.shape), value.stride(), str(value.dtype), value.is_cuda, value.requires_grad
    odd, ordinary = _odd_and_ordinary(numbers, finite) if value.is_floating_point() else ({}, [])
    return TensorSketch(*layout, low, high, literal, odd, ordinary, isinstance(value, torch.nn.Parameter))


def _odd_and_ordinary(numbers: torch.Tensor, finite: torch.Tensor) -> tuple[dict[str, str], list[str]]:
    nonzero = finite[finite != 0]
    sizes = nonzero.abs()
    usual = sizes.median() if len(sizes) else 1
    huge, tiny = sizes > _OUTLIER * usual, sizes < usual / _OUTLIER
    if len(finite) == numbers.numel() and not huge.any():
        return {}, []
    kinds = {
        "inf": numbers[numbers.isposinf()],
        "-inf": numbers[numbers.isneginf()],
        "nan": numbers[numbers.isnan()],
        "zero": finite[(finite == 0) & ~finite.signbit()],
        "-zero": finite[(finite == 0) & finite.signbit()],
        "huge": nonzero[huge & (nonzero > 0)],
        "-huge": nonzero[huge & (nonzero < 0)],
        "tiny": nonzero[tiny],
    }
    ordinary = nonzero[~huge & ~tiny][:_ORDINARY].tolist() or [1.0]
    return (
        {kind: repr(found[0].item()) for kind, found in kinds.items() if len(found)},
        [repr(float(f"{each:.2g}")) for each in ordinary],
    )


class _Recorder(torch.fx.Interpreter):
    def __init__(self, graph: Any) -> None:
        super().__init__(graph)
        self.sketches: dict[str, Sketch] = {}

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        self.sketches[node.name] = _sketch(value)
        return value


def capture(graph: Any, args: Any) -> tuple[CapturedGraph, Any]:
    """The graph as it runs on these arguments, and its result."""
    for node in graph.graph.find_nodes(op="placeholder"):
        node.target = node.name  # so that the code names each value once
    autocast = {
        device: str(torch.get_autocast_dtype(device)) for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)
    }
    recorder = _Recorder(graph)
    result = recorder.run(*args)
    symbolic = any(isinstance(node.meta.get("example_value"), torch.SymInt) for node in graph.graph.nodes)
    code = graph.graph.python_code("self").src
    return CapturedGraph(code, recorder.sketches, symbolic, autocast, torch.is_grad_enabled()), result


def backend(graph: Any, _inputs: Any) -> Any:
    recorded = False

    def run(*args: Any) -> Any:
        nonlocal recorded
        if recorded:
            return graph.forward(*args)
        recorded = True
        captured, result = capture(graph, args)
        channel.send(captured)
        return result

    return run
