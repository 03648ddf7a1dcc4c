"""Makes the decompositions that ask for their device answer as they do on CUDA."""

import ast
import functools
import importlib
import inspect
import re
import types
from typing import Any

import torch

from compilecheck.worker.patches import Patches

# Those that change what is computed. Others only choose the strides of eager's result, which here is the CPU's.
_BY_DEVICE = {
    "torch._inductor.decomposition": ("convolution_backward", "bmm", "addmm", "mm", "grid_sampler_2d"),
    "torch._decomp.decompositions": ("_addmm_activation", "native_batch_norm_helper"),
    "torch._decomp.decompositions_for_rng": ("bernoulli_", "bernoulli_p"),
    "torch._refs": ("native_layer_norm",),
}
_STATISTICS = re.compile(r"native_(batch|layer)_norm|_batch_norm_with")


class _OnCuda(ast.NodeTransformer):
    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if ast.unparse(node).endswith(".device == torch.device('cpu')"):
            return ast.copy_location(ast.Constant(False), node)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "is_cuda":
            return ast.copy_location(ast.Constant(True), node)
        if ast.unparse(node).endswith(".device.type"):
            return ast.copy_location(ast.Constant("cuda"), node)
        return self.generic_visit(node)


@functools.cache
def _rewritten() -> list[tuple[Any, types.CodeType]]:
    pairs = []
    for module, names in _BY_DEVICE.items():
        for function in filter(None, (getattr(importlib.import_module(module), name, None) for name in names)):
            function = inspect.unwrap(function)
            lines, start = inspect.getsourcelines(function)
            tree = ast.increment_lineno(_OnCuda().visit(ast.parse("".join(lines))), start - 1)
            code = compile(tree, function.__code__.co_filename, "exec", dont_inherit=True)
            (body,) = (each for each in code.co_consts if getattr(each, "co_name", "") == function.__code__.co_name)
            pairs.append((function, body))
    return pairs


def install(patches: Patches, graph: Any) -> None:
    # CUDA keeps a norm's statistics in float32. A program that asks for them must get what eager's CPU kernel gives.
    graphs = [module.graph for module in graph.modules() if isinstance(module, torch.fx.GraphModule)]
    sees_statistics = any(_STATISTICS.search(str(node.target)) for each in graphs for node in each.nodes)
    for function, code in _rewritten():
        if not (sees_statistics and _STATISTICS.search(code.co_name)):
            patches.set(function, "__code__", code)
