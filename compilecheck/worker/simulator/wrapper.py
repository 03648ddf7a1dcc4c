"""Runs the Python that Inductor generated for CUDA, with the simulator in the place of its kernels."""

import ast
import functools
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton.language as tl

from compilecheck.worker.simulator import memory
from compilecheck.worker.simulator.errors import CannotSimulate, KernelFault

_LIBRARY = ("torch.ops.aten.", "torch.ops.prims.", "torch.ops.higher_order.")


class Kernel:
    """Stands in for Inductor's autotuner of one kernel, and always takes its first config."""

    def __init__(self, tuner: Any, launch: Callable[..., object]) -> None:
        self.function, self.launch, self.meta = tuner.fn, launch, tuner.inductor_meta
        self.config = tuner.configs[0] if tuner.configs else tuner.compile_results[0].config
        self.types = tuner.triton_meta["signature"]
        compiled_in = tuner.triton_meta["constants"] | self.config.kwargs
        options = {"num_warps": self.config.num_warps, "num_stages": self.config.num_stages}
        parameters = self.function.params
        declared = {each.name for each in parameters if each.is_constexpr}
        compiled_in = {name: value for name, value in options.items() if name in declared} | compiled_in
        self.fixed = {each.name: compiled_in[each.name] for each in parameters if each.name in compiled_in}
        # For a constant that is not declared as one, the wrapper passes a filler, such as -1 for None.
        self.passed = [each.name for each in parameters if each.name not in declared & self.fixed.keys()]

    def run(self, *args: Any, stream: Any, buffers: tuple[str, ...]) -> None:
        """`buffers` are the wrapper's names for the arguments."""
        from torch._inductor.runtime.triton_heuristics import GridExpr

        names = [*self.passed, *self.meta.get("extra_launcher_args", ())]
        if len(names) != len(args):
            raise CannotSimulate(f"the simulator cannot match the arguments of the kernel {self.function.__name__}")
        given = dict(zip(names, args))
        grid = GridExpr.from_meta(self.meta, self.config).eval_slow(given)
        values = {name: given[name] for name in self.passed} | self.fixed
        kinds = {name: self.types.get(name, "constexpr") for name in self.passed} | dict.fromkeys(
            self.fixed, "constexpr"
        )
        for name in self.passed:
            _check_type(values[name], kinds[name])
        try:
            self.launch(self.function, grid, values, kinds, self.meta.get("assert_indirect_indexing", True))
        except KernelFault as fault:
            fault.buffers = dict(zip(names, buffers))
            raise


def _check_type(value: Any, kind: Any) -> None:
    if isinstance(value, torch.Tensor) and str(kind).startswith("*"):
        expected = tl.str_to_ty(kind, None).element_ty
        if max(8, expected.primitive_bitwidth) != 8 * value.element_size() or value.is_conj() or value.is_neg():
            raise CannotSimulate(f"a library call gives {value.dtype} on the CPU, where CUDA's gives {expected}")


def _laid_out(tensor: torch.Tensor, size: Any, stride: Any, *about: Any) -> torch.Tensor:
    """Takes the place of Inductor's assertion: torch's CPU libraries choose other strides than CUDA's."""
    operator = about[-1] if about else "input"
    if tuple(tensor.shape) == tuple(size):
        if not tensor.numel() or all(n == 1 or a == b for n, a, b in zip(size, tensor.stride(), stride)):
            return tensor
        if operator.startswith(_LIBRARY):
            return memory.unwritten(size, stride, tensor.dtype, tensor.device).copy_(tensor)
    raise CannotSimulate(f"on the CPU, a tensor ({operator}) has another shape or layout than Inductor expects on CUDA")


class _Simulated(ast.NodeTransformer):
    def __init__(self, kernels: dict[str, Kernel]) -> None:
        self.kernels = kernels

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        is_kernel = any("triton" in ast.unparse(decorator) for decorator in node.decorator_list)
        return None if is_kernel else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        replaced = ast.unparse(node.targets[0]) in (*self.kernels, "empty_strided_cuda")
        return None if replaced else self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        call = node.value
        if not isinstance(call, ast.Call) or ast.unparse(call.func) not in (
            "assert_size_stride",
            "assert_tensor_metadata",
        ):
            return self.generic_visit(node)
        call.func = ast.Name("_laid_out", ast.Load())
        target = ast.parse(f"{ast.unparse(call.args[0])} = 0").body[0].targets  # type: ignore[attr-defined]
        return ast.copy_location(ast.Assign(target, call), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func)
        if name.removesuffix(".run") in self.kernels:
            buffers = tuple(ast.unparse(_viewed(argument)) for argument in node.args)
            node.keywords.append(ast.keyword("buffers", ast.Constant(buffers)))  # type: ignore[arg-type]
        return node


def _viewed(node: ast.expr) -> ast.expr:
    return node.args[0] if isinstance(node, ast.Call) and node.args else node


def load(path: str, kernels: dict[str, Kernel], constants: dict[str, Any]) -> Any:
    """The wrapper in this file, as a module."""
    module = types.ModuleType("simulated_wrapper")
    vars(module).update(
        __file__=path,
        _laid_out=_laid_out,
        empty_strided_cuda=functools.partial(memory.unwritten, device="cuda"),
        **kernels,
    )
    tree = ast.fix_missing_locations(_Simulated(kernels).visit(ast.parse(Path(path).read_bytes())))
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    vars(module).update(constants)  # the wrapper sets their names to None
    return module
