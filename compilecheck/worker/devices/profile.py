"""A GPU profile: CUDA code generation and Triton compilation on a machine with no GPU.

The program, Dynamo and AOTAutograd work on real CPU tensors. Each graph that reaches Inductor is
copied onto fake CUDA tensors and compiled as far as a cubin. The program then carries on with the
uncompiled CPU graph, so that its later calls and its backward pass get compiled too.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from compilecheck.protocol import jobs
from compilecheck.protocol.devices import Card
from compilecheck.protocol.outcomes import CompiledError, Unfaithful
from compilecheck.worker import channel
from compilecheck.worker.devices import fake_cuda, redirect
from compilecheck.worker.devices.cpu import OnCpuTensors
from compilecheck.worker.devices.cubins import Cubins
from compilecheck.worker.hooks import pretend_card, triton_launch
from compilecheck.worker.patches import Patches


class _Generated(BaseException):
    """Leaves Inductor before it loads anything. Inductor would wrap an `Exception`."""


class ProfileDevice(OnCpuTensors):
    def __init__(self, card: Card, when: jobs.Cubins = "now") -> None:
        self._card, self._when, self._cubins = card, when, Cubins()

    def prepare(self, patches: Patches) -> None:
        pretend_card.install(patches, self._card)
        triton_launch.install(patches)

        from torch._inductor import compile_fx, config

        patches.set(config, "force_disable_caches", True)  # a cache would hand a CPU graph's result to a CUDA graph
        outer = compile_fx.compile_fx

        @functools.wraps(outer)
        def compile_for_profile(graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.call_is_on_cpu:
                _check_faithful(graph)
                # A function, not a method: torch copies what it is given.
                kwargs.setdefault("inner_compile", lambda *each, **options: self._compile(*each, **options))
            return outer(graph, inputs, *args, **kwargs)

        patches.set(compile_fx, "compile_fx", compile_for_profile)

    def enter(self, patches: Patches, job: jobs.Job) -> None:
        self._when = job.cubins
        super().enter(patches, job)

    @contextlib.contextmanager
    def watching_call(self) -> Iterator[None]:
        """Learn on which device the call works."""
        if self.placement is None:
            yield
            return
        seen = self.placement.seen = set()
        try:
            with torch.compiler.set_stance("force_eager"):  # or torch's own compiles would trace the mode
                yield
        finally:
            self.placement.seen = None
        self.call_is_on_cpu = seen == {True}
        if len(seen) == 2:
            reason = "a compiled call mixes CPU and CUDA tensors, which a GPU profile cannot keep apart"
            channel.finish(Unfaithful(reason))

    @property
    def gives_values(self) -> bool:
        return self.call_is_on_cpu

    def leave(self) -> None:
        try:
            with channel.phase("compiled"), channel.stage("triton_compile", "forward"), redirect.suspended():
                self._cubins.build()
        except Exception as error:
            channel.finish(CompiledError(channel.describe(error)))

    def _compile(self, graph: Any, inputs: Any, **options: Any) -> Any:
        from functorch.compile import make_boxed_func
        from torch._inductor.compile_fx import compile_fx_inner
        from torch._inductor.graph import GraphLowering

        _check_faithful(graph)
        try:
            moved_graph, moved_inputs = fake_cuda.move_to_gpu(graph, inputs)
        except Exception as error:
            channel.finish(Unfaithful(f"a graph could not be moved to the profile's device ({error})"))
        with Patches() as patches, contextlib.suppress(_Generated):
            patches.set(GraphLowering, "compile_to_module", lambda lowering: self._generate(lowering))
            compile_fx_inner(moved_graph, moved_inputs, **options)

        def carry_on(*args: Any) -> Any:
            try:
                return graph.forward(*args)
            except Exception as error:
                channel.finish(Unfaithful(f"the graph compiled, but cannot be run on a CPU to go on: {error}"))

        graph.recompile()
        return make_boxed_func(carry_on)

    def _generate(self, lowering: Any) -> None:
        code = lowering.codegen()[0].value
        if save := type(lowering).save_output_code:
            save(code)
        if self._when != "never":
            self._cubins.add(lowering, code)
        if self._when == "now":
            with channel.stage("triton_compile", "backward" if lowering.is_backward else "forward"):
                self._cubins.build()
        raise _Generated


def _check_faithful(graph: Any) -> None:
    """Some choices are made before Inductor, and so were made for a CPU."""
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            target = str(node.target)
            if node.op == "call_function" and ("scaled_dot_product" in target or "multi_head_attention" in target):
                channel.finish(Unfaithful("attention picks its kernel by device, before a GPU profile applies"))
