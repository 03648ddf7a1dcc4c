"""A GPU profile: the program runs on a simulated card, for which CUDA code is generated and compiled.

Each graph is compiled as far as a cubin, and the simulator then runs the generated code. Where it does not, the
program carries on with the uncompiled graph, so that its later calls get compiled too.
"""

import contextlib
import copy
import functools
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.protocol import jobs
from compilecheck.protocol.devices import Card
from compilecheck.protocol.outcomes import CompiledError, Unfaithful
from compilecheck.worker import channel
from compilecheck.worker.devices.card import presenting, timing, triton_driver
from compilecheck.worker.devices.cubins import Cubins, kernels_of
from compilecheck.worker.devices.gpu import GpuDevice
from compilecheck.worker.devices.simulation import Simulation
from compilecheck.worker.hooks import triton_launch
from compilecheck.worker.patches import Patches
from compilecheck.worker.simulator.errors import CannotSimulate

_NO_CARD = re.compile(r"CUDA (driver|GPUs|error)|NVIDIA driver|compiled with CUDA")


class _Generated(BaseException):
    """Leaves Inductor before it loads anything. Inductor would wrap an `Exception`."""


class ProfileDevice(GpuDevice):
    def __init__(self, card: Card, toolchain: Path, cubins: jobs.Cubins = "now") -> None:
        self._card, self._toolchain, self._when = card, toolchain, cubins
        self._cubins, self._simulation = Cubins(), Simulation()

    def prepare(self, patches: Patches) -> None:
        self._native = presenting.install(patches, self._card, self._toolchain)
        triton_driver.install(patches, self._simulation.launch_candidate)
        triton_launch.install(patches, self._simulation.launch)
        timing.install(patches, lambda: self._simulation.candidates)

        from torch._inductor import compile_fx, config

        # The defaults, because a setting holds only on the thread that made it, and backward compiles on another.
        patches.set(torch.compiler.config._config["force_disable_caches"], "default", True)  # no cache is simulated
        patches.set(config._config["use_static_cuda_launcher"], "default", False)  # it needs the real driver
        patches.set(config._config["compile_threads"], "default", 1)  # Inductor's workers would have no card
        inner = compile_fx._compile_fx_inner

        @functools.wraps(inner)
        def compile_for_profile(graph: Any, inputs: Any, **options: Any) -> Any:
            if not _uses_card(graph):
                return inner(graph, inputs, **options)
            return self._compile(inner, graph, inputs, options)

        patches.set(compile_fx, "_compile_fx_inner", compile_for_profile)

    def warm_up(self) -> None:
        torch.compile(lambda x: (torch.sin(x) + 1).sum(0))(torch.ones(3, 5, device="cuda"))
        importlib.import_module("compilecheck.worker.simulator.wrapper")

    def enter(self, patches: Patches, job: jobs.Job) -> None:
        self._when = job.cubins
        if not job.compile_only:
            self._simulation.start(job.timeout / 3, job.timeout_restarts)
        super().enter(patches, job)

    @contextlib.contextmanager
    def watching_call(self) -> Iterator[None]:
        before = self._native.card_operator_calls()
        yield
        self.call_is_on_cpu = self._native.card_operator_calls() == before

    @property
    def gives_values(self) -> bool:
        return self.call_is_on_cpu or self._simulation.running

    def leave(self) -> None:
        try:
            with channel.phase("compiled"), channel.stage("triton_compile", "forward"):
                self._cubins.build()
        except Exception as error:
            channel.finish(CompiledError(channel.describe(error)))

    def _compile(self, inner: Any, graph: Any, inputs: Any, options: dict[str, Any]) -> Any:
        from functorch.compile import make_boxed_func
        from torch._inductor import compile_fx, config
        from torch._inductor.graph import GraphLowering
        from torch._inductor.utils import BoxedBool
        from torch._subclasses.fake_tensor import unset_fake_temporarily

        with unset_fake_temporarily():
            uncompiled = copy.deepcopy(graph)  # Inductor changes its own
        compile_fx.view_to_reshape(uncompiled)  # what a simulated forward pass saves has Inductor's strides
        uncompiled.recompile()
        original = GraphLowering.compile_to_module

        def carry_on(*args: Any) -> Any:
            try:
                return uncompiled.forward(*args)
            except Exception as error:
                channel.finish(Unfaithful(f"the graph compiled, but cannot be run uncompiled to go on: {error}"))

        def to_module(lowering: Any) -> Any:
            if lowering.name and lowering.name.startswith("benchmark_"):  # a subgraph that the autotuner tries
                return original(lowering)
            return self._to_module(lowering, original, uncompiled)

        with Patches() as patches, contextlib.suppress(_Generated):
            patches.enter_context(config.patch(size_asserts=True))  # they tell the simulator the layouts
            patches.set(GraphLowering, "compile_to_module", to_module)
            try:
                return inner(graph, inputs, **options | {"cudagraphs": BoxedBool(False)})
            except Exception as error:
                _check_cause(error)
                raise
        return make_boxed_func(carry_on)

    def _to_module(self, lowering: Any, load: Any, graph: Any) -> Any:
        from torch._inductor.codecache import PyCodeCache

        if self._simulation.running and (lowering.cpp_wrapper or lowering.fx_wrapper):
            self._simulation.give_up(CannotSimulate("the simulator runs only Inductor's Python wrapper"))
        if not self._simulation.running:
            code = lowering.codegen()[0].value
            if save := type(lowering).save_output_code:
                save(code)
            self._build(lowering, code)
            raise _Generated
        load_file = PyCodeCache.load_by_key_path

        def load_simulated(key: str, path: str, *args: Any, **kwargs: Any) -> Any:
            if "linemap" not in kwargs:  # a kernel's file
                return load_file(key, path, *args, **kwargs)
            kernels = self._build(lowering, Path(path).read_text(encoding="utf-8"))
            tuners = {name: getattr(PyCodeCache.load(source), own) for name, (own, source) in kernels.items()}
            try:
                return self._simulation.load(lowering, path, tuners, kwargs["attrs"], graph.forward)
            except Exception as error:
                self._simulation.give_up(error)
                raise _Generated from None

        with Patches() as patches:
            patches.set(PyCodeCache, "load_by_key_path", load_simulated)
            return load(lowering)

    def _build(self, lowering: Any, code: str) -> dict[str, tuple[str, str]]:
        kernels = kernels_of(lowering, code)
        if self._when != "never":
            self._cubins.add(kernels.values(), lowering.is_backward)
        if self._when == "now":
            with channel.stage("triton_compile", "backward" if lowering.is_backward else "forward"):
                self._cubins.build()
        return kernels


def _uses_card(graph: Any) -> bool:
    values = pytree.tree_leaves([node.meta.get("val", node.meta.get("example_value")) for node in graph.graph.nodes])
    return any(isinstance(each, torch.Tensor) and each.is_cuda for each in values)


def _check_cause(error: BaseException) -> None:
    """Inductor may put its own words on an error that only the missing card caused, and hide that cause."""
    cause: BaseException | None = error
    while cause := cause and (cause.__cause__ or cause.__context__):
        if _NO_CARD.search(str(cause)):
            channel.finish(Unfaithful(f"Inductor asked for the card itself ({str(cause).splitlines()[0]})"))
