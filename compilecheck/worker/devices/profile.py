"""A GPU profile: CUDA code is generated, compiled and simulated on a machine with no GPU.

The program, Dynamo and AOTAutograd work on real CPU tensors. Each graph that reaches Inductor is
copied onto fake CUDA tensors and compiled as far as a cubin. The simulator then runs that code. Where it
does not, the program carries on with the uncompiled graph, so that its later calls get compiled too.
"""

import contextlib
import functools
import importlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from compilecheck.protocol import jobs
from compilecheck.protocol.devices import Card
from compilecheck.protocol.events import MixedDevices
from compilecheck.protocol.outcomes import CompiledError, Unfaithful
from compilecheck.targets import cuda
from compilecheck.worker import channel
from compilecheck.worker.devices import cuda_attention, cuda_autocast, cuda_decompositions, fake_cuda, redirect
from compilecheck.worker.devices.cpu import OnCpuTensors
from compilecheck.worker.devices.cubins import Cubins, kernels_of
from compilecheck.worker.devices.simulation import Simulation
from compilecheck.worker.hooks import device_guard, graph_runs, pretend_card, triton_launch
from compilecheck.worker.patches import Patches
from compilecheck.worker.simulator.errors import Unsupported

_NO_CARD = re.compile(r"CUDA (driver|GPUs|error)|NVIDIA driver|compiled with CUDA")


class _Generated(BaseException):
    """Leaves Inductor before it loads anything. Inductor would wrap an `Exception`."""


class ProfileDevice(OnCpuTensors):
    def __init__(self, card: Card, when: jobs.Cubins = "now") -> None:
        self._card, self._when, self._cubins, self._simulation = card, when, Cubins(), Simulation()

    def prepare(self, patches: Patches) -> None:
        pretend_card.install(patches, self._card)
        triton_launch.install(patches, self._simulation.launch)
        self._follow_cudas_rules(patches)

        from torch._inductor import compile_fx, config

        patches.set(config, "force_disable_caches", True)  # a cache would hand a CPU graph's result to a CUDA graph
        outer = compile_fx.compile_fx

        @functools.wraps(outer)
        def compile_for_profile(graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            with Patches() as own:
                if not self.call_is_on_cpu:
                    cuda_decompositions.install(own, graph)
                    # A function, not a method: torch copies what it is given.
                    kwargs.setdefault("inner_compile", lambda *each, **options: self._compile(*each, **options))
                return outer(graph, inputs, *args, **kwargs)

        patches.set(compile_fx, "compile_fx", compile_for_profile)

    def _follow_cudas_rules(self, patches: Patches) -> None:
        """For the choices that torch makes by device before Inductor sees a graph."""

        def is_on_cpu(tensor: torch.Tensor) -> bool:
            return self.call_is_on_cpu or redirect.is_on_cpu(tensor)

        def is_cuda(device: str) -> bool:
            return cuda.as_named(device, self._uses_cuda) == "cuda"

        library = torch.library.Library("aten", "IMPL")
        patches.callback(library._destroy)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            cuda_attention.install(patches, library, int(f"{self._card['major']}{self._card['minor']}"), is_on_cpu)
        cuda_autocast.install(patches, library, is_cuda)
        # Checkpointing saves the card's generator, for which the CPU's stands in.
        patches.set(torch.cuda, "get_rng_state", lambda device=None: torch.get_rng_state())
        patches.set(torch.cuda, "set_rng_state", lambda state, device=None: torch.set_rng_state(state))

    @property
    def _uses_cuda(self) -> bool:
        return self.placement is None or cuda.Requests.made

    def warm_up(self) -> None:
        super().warm_up()
        importlib.import_module("compilecheck.worker.simulator.wrapper")

    def enter(self, patches: Patches, job: jobs.Job) -> None:
        self._when = job.cubins
        if not job.compile_only:
            self._simulation.start(seconds=job.timeout / 3)
        super().enter(patches, job)

    @contextlib.contextmanager
    def watching_call(self) -> Iterator[None]:
        """Learn on which device the call works."""
        if self.placement is None:
            yield
            return
        seen = self.placement.seen = set()
        self.call_is_on_cpu = False
        try:
            with torch.compiler.set_stance("force_eager"):  # or torch's own compiles would trace the mode
                yield
        finally:
            self.placement.seen = None
        self.call_is_on_cpu = seen == {True} or not self._uses_cuda
        if len(seen) == 2:
            channel.send(MixedDevices())

    @property
    def gives_values(self) -> bool:
        return self.call_is_on_cpu or self._simulation.running

    def leave(self) -> None:
        try:
            with channel.phase("compiled"), channel.stage("triton_compile", "forward"), redirect.suspended():
                self._cubins.build()
        except Exception as error:
            channel.finish(CompiledError(channel.describe(error)))

    def _compile(self, graph: Any, inputs: Any, **options: Any) -> Any:
        from functorch.compile import make_boxed_func
        from torch._inductor import compile_fx, config
        from torch._inductor.graph import GraphLowering
        from torch._inductor.utils import BoxedBool

        _check_faithful(graph)
        try:
            moved_graph, moved_inputs = fake_cuda.move_to_gpu(graph, inputs)
        except Exception as error:
            channel.finish(Unfaithful(f"a graph could not be moved to the profile's device ({error})"))
        compile_fx.view_to_reshape(graph)  # what a simulated forward pass saves has Inductor's strides
        graph.recompile()
        graph_runs.note_original(moved_graph, graph)
        original, loaded = GraphLowering.compile_to_module, []

        def to_module(lowering: Any) -> Any:
            loaded.append(self._to_module(lowering, original, graph))
            return loaded[-1]

        with Patches() as patches, contextlib.suppress(_Generated):
            device_guard.install(patches)
            fake_cuda.compare_constants_by_value(patches)
            patches.enter_context(config.patch(size_asserts=True))  # they tell the simulator the layouts
            patches.set(GraphLowering, "compile_to_module", to_module)
            options["cudagraphs"] = BoxedBool(False)
            try:
                return compile_fx.compile_fx_inner(moved_graph, moved_inputs, **options)
            except Exception as error:
                if not loaded:
                    _check_cause(error)
                    raise
                self._simulation.give_up(error)  # the code is generated, and what Inductor does next wants a card

        def carry_on(*args: Any) -> Any:
            try:
                return graph.forward(*args)
            except Exception as error:
                channel.finish(Unfaithful(f"the graph compiled, but cannot be run on a CPU to go on: {error}"))

        return make_boxed_func(carry_on)

    def _to_module(self, lowering: Any, load: Any, graph: Any) -> Any:
        from torch._inductor.codecache import PyCodeCache

        if self._simulation.running and (lowering.cpp_wrapper or lowering.fx_wrapper):
            self._simulation.give_up(Unsupported("the simulator runs only Inductor's Python wrapper"))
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


def _check_faithful(graph: Any) -> None:
    """Under vmap, for one, torch does not ask the dispatcher which attention to use."""
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if node.op == "call_function" and "attention_for_cpu" in str(node.target):
                channel.finish(Unfaithful("attention was traced as the CPU's kernel, which a card would not choose"))


def _check_cause(error: BaseException) -> None:
    """Inductor may put its own words on an error that only the missing card caused, and hide that cause."""
    cause: BaseException | None = error
    while cause := cause and (cause.__cause__ or cause.__context__):
        if _NO_CARD.search(str(cause)) and not _NO_CARD.search(str(error)):
            channel.finish(Unfaithful(f"Inductor asked for the card itself ({str(cause).splitlines()[0]})"))
