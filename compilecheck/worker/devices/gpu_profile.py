"""CUDA code generation and Triton compilation on a machine with no GPU.

The program, Dynamo and AOTAutograd work on real CPU tensors. Each graph that reaches Inductor is
copied onto fake CUDA tensors and compiled as far as a cubin. The program then carries on with the
uncompiled CPU graph, so that its later calls and its backward pass get compiled too.
"""

import ast
import contextlib
import copy
import functools
import types
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker import channel
from compilecheck.worker.devices import redirect

_GPU = torch.device("cuda", 0)
# When kernels go through Triton: "now", as on a GPU; "last", so that a later error spares the
# work; or "never", for a probe that only looks at Inductor.
cubins = "now"
_unbuilt: list[tuple[str, str, bool]] = []  # name, source, and whether it is a backward kernel


class _Compiled(BaseException):
    """Leaves Inductor before it loads anything. Inductor would wrap an `Exception`."""


def install(card: dict[str, Any]) -> None:
    """Must run before Dynamo is imported: it binds these functions by name."""
    properties = types.SimpleNamespace(**{"gcnArchName": "", "max_threads_per_block": 1024} | card)
    torch.cuda.get_device_properties = lambda device=None: properties
    torch.cuda.is_bf16_supported = lambda including_emulation=True: including_emulation or properties.major >= 8
    torch.cuda.current_device = lambda: 0
    torch.cuda.device_count = lambda: 1
    torch.cuda.is_available = lambda: False  # or torch would go on to start a driver
    _pretend_to_triton(properties.major * 10 + properties.minor)

    from torch._inductor import compile_fx, config
    from torch._inductor.graph import GraphLowering
    from torch._inductor.runtime import triton_helpers

    triton_helpers.set_driver_to_gpu = lambda: None
    config.force_disable_caches = True  # a cache would hand a CPU graph's result to a CUDA graph
    outer, load = compile_fx.compile_fx, GraphLowering.compile_to_module

    @functools.wraps(outer)
    def compile_for_profile(graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not redirect.call_is_on_cpu():
            _check_faithful(graph)
            kwargs.setdefault("inner_compile", _compile_on_fake_gpu)
        return outer(graph, inputs, *args, **kwargs)

    compile_fx.compile_fx = compile_for_profile
    GraphLowering.compile_to_module = lambda self: _generate(self) if _on_fake_gpu else load(self)


def _pretend_to_triton(capability: int) -> None:
    import triton
    from torch.utils import _triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import JITFunction

    class Driver:
        """Names the target. It can neither load nor launch a kernel."""

        def get_current_target(self) -> Any:
            return GPUTarget("cuda", capability, 32)

        def get_current_device(self) -> int:
            return 0

        def get_current_stream(self, device: Any = None) -> int:
            return 0

        def get_active_torch_device(self) -> Any:
            return torch.device("cpu")

        def get_benchmarker(self) -> Any:
            return None

    _triton.has_triton = lambda *args, **kwargs: True
    triton.runtime.driver.set_active(Driver())
    launch = JITFunction.run

    def compile_without_launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if any(redirect.is_on_cpu(each) for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)):
            raise ValueError("a Triton kernel cannot read a tensor that was left in host memory")
        channel.state(kernels_skipped=True)
        if channel.current_phase() in ("eager", "script"):  # a kernel that never compiles is not torch's bug
            return launch(kernel, *args, **kwargs | {"warmup": True})
        return None

    JITFunction.run = compile_without_launch
    Autotuner.run = lambda tuner, *args, **kwargs: tuner.fn.run(*args, **kwargs, **tuner.configs[0].all_kwargs())


def _check_faithful(graph: Any) -> None:
    """Some choices are made before Inductor, and so were made for a CPU."""
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            target = str(node.target)
            if node.op == "call_function" and ("scaled_dot_product" in target or "multi_head_attention" in target):
                channel.finish(
                    "finished", unfaithful="attention picks its kernel by device, before a GPU profile applies"
                )


_on_fake_gpu = False


def _compile_on_fake_gpu(graph: Any, inputs: Any, **options: Any) -> Any:
    global _on_fake_gpu
    from functorch.compile import make_boxed_func
    from torch._inductor.compile_fx import compile_fx_inner

    _check_faithful(graph)
    try:
        moved_graph, moved_inputs = _move_to_gpu(graph, inputs)
    except Exception as error:
        channel.finish("finished", unfaithful=f"a graph could not be moved to the profile's device ({error})")
    _on_fake_gpu = True
    try:
        with contextlib.suppress(_Compiled):
            compile_fx_inner(moved_graph, moved_inputs, **options)
    finally:
        _on_fake_gpu = False

    def carry_on(*args: Any) -> Any:
        try:
            return graph.forward(*args)
        except Exception as error:
            channel.finish("finished", unfaithful=f"the graph compiled, but cannot be run on a CPU to go on: {error}")

    graph.recompile()
    return make_boxed_func(carry_on)


def _move_to_gpu(graph: Any, inputs: Any) -> tuple[Any, list[Any]]:
    from torch._guards import TracingContext, detect_fake_mode
    from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily

    fake_mode = detect_fake_mode(inputs) or TracingContext.get().fake_mode

    def move(value: Any) -> Any:
        if isinstance(value, torch.device):
            return _GPU if value.type == "cpu" else value
        if not isinstance(value, torch.Tensor) or value.device.type != "cpu":
            return value
        fake = value if isinstance(value, FakeTensor) else fake_mode.from_tensor(value, static_shapes=True)
        with fake_mode, torch.no_grad():
            twin = fake.detach()  # same sizes, strides, symbols and storage
        twin.fake_device = _GPU
        return twin

    with unset_fake_temporarily():
        moved = copy.deepcopy(graph)
    for module in moved.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in module.graph.nodes:
            node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), move)
            if "val" in node.meta:
                node.meta["val"] = pytree.tree_map(move, node.meta["val"])
            if node.op == "get_attr" and isinstance(getattr(module, node.target, None), torch.Tensor):
                setattr(module, node.target, move(getattr(module, node.target)))
        module.recompile()
    return moved, [move(value) for value in inputs]


def _generate(lowering: Any) -> None:
    code = lowering.codegen()[0].value
    if save := type(lowering).save_output_code:
        save(code)
    if cubins != "never":
        # Newer releases keep a table of kernels; older ones quote them in the wrapper.
        kernels = list(getattr(lowering.wrapper_code, "kernel_sources", {}).values())
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "async_compile.triton":
                kernels.append(tuple(ast.literal_eval(argument) for argument in node.args[:2]))
        _unbuilt.extend((name, source, lowering.is_backward) for name, source in kernels)
    if cubins == "now":
        build_cubins()
    raise _Compiled


def build_cubins() -> None:
    from torch._inductor.codecache import PyCodeCache

    while _unbuilt:
        name, source, backward = _unbuilt.pop(0)
        channel.state(direction="backward" if backward else "forward")
        with _assembling_once():
            getattr(PyCodeCache.load(source), name).precompile(warm_cache_only=True)
    channel.state(direction=None)


def _assembling_once() -> Any:
    """Inductor forgives a failure of ptxas if any of a kernel's configs gets through, so one success settles it."""
    from triton.backends.nvidia.compiler import CUDABackend

    assemble = CUDABackend.make_cubin
    built: list[Any] = []

    def make_cubin(*args: Any, **kwargs: Any) -> Any:
        if not built:
            built.append(assemble(*args, **kwargs))
        return built[0]  # never loaded

    return mock.patch.object(CUDABackend, "make_cubin", make_cubin)
