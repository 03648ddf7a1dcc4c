"""The changes to a program that might avoid a bug of the compiler's, as the lines that a user would paste."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from compilecheck.protocol.probes import Setup
from compilecheck.running.placement import Place
from compilecheck.running.request import Request

_INDUCTOR, _FUNCTORCH, _DYNAMO = "torch._inductor.config", "torch._functorch.config", "torch._dynamo.config"
# Least invasive first: the setting, its value, and the devices on which it does anything.
_SETTINGS = [
    (f"{_INDUCTOR}.split_reductions", False, "gpu"),
    (f"{_INDUCTOR}.triton.persistent_reductions", False, "gpu"),
    (f"{_INDUCTOR}.cpp.enable_tiling_heuristics", False, "cpu"),
    (f"{_INDUCTOR}.unroll_reductions_threshold", 1, "any"),
    (f"{_INDUCTOR}.layout_optimization", False, "any"),
    (f"{_INDUCTOR}.comprehensive_padding", False, "any"),
    (f"{_INDUCTOR}.emulate_precision_casts", True, "any"),
    (f"{_INDUCTOR}.numerics", "strict", "any"),
    (f"{_INDUCTOR}.loop_ordering_after_fusion", False, "gpu"),
    (f"{_INDUCTOR}.inplace_buffers", False, "any"),
    (f"{_INDUCTOR}.allow_buffer_reuse", False, "any"),
    (f"{_INDUCTOR}.joint_graph_constant_folding", False, "any"),
    (f"{_INDUCTOR}.pattern_matcher", False, "any"),
    (f"{_INDUCTOR}.epilogue_fusion", False, "any"),
    (f"{_INDUCTOR}.cpp.simdlen", 1, "cpu"),
    (f"{_INDUCTOR}.max_fusion_size", 1, "any"),
    (f"{_FUNCTORCH}.cse", False, "any"),
    (f"{_FUNCTORCH}.treat_parameters_as_free_to_save", False, "any"),
    (f"{_FUNCTORCH}.donated_buffer", False, "any"),
    (f"{_DYNAMO}.capture_scalar_outputs", True, "any"),
]
# These change how a function is compiled again, and so come first if an earlier call was right.
_FOR_LATER_CALLS = [
    (f"{_DYNAMO}.specialize_float", True, "any"),
    (f"{_FUNCTORCH}.enable_autograd_cache", False, "any"),
    (f"{_DYNAMO}.automatic_dynamic_shapes", False, "any"),
]
_SINCE = {f"{_INDUCTOR}.numerics": (2, 15)}  # the first release that has the setting
# Every setting is part of the key of Inductor's cache, but its lowerings are not. Without the tag, the cache would go
# on serving the graph that it compiled before.
_FALLBACK = """\
import torch
from torch._inductor import decomposition, lowering
for op in [{operators}]:
    decomposition.decompositions.pop(op, None)
    lowering.make_fallback(op, warn=False, override_decomp=True)
decomposition.fast_random_decomps.cache_clear()
torch.compiler.config.cache_key_tag += "aten-{tag}"  # or the cache serves the old code"""
# The class is found by its name, since it may not exist yet at the top of the program.
_UNCOMPILED = """\
import torch
@torch.nn.modules.module.register_module_module_registration_hook
def leave_uncompiled(parent, name, module):
    if type(module).__name__ == {name!r}:
        type(module).forward = torch.compiler.disable(type(module).forward)"""
_UNTRACED = """\
import importlib, torch
library = importlib.import_module({module!r})
library.{name} = torch.compiler.disable(library.{name})"""


@dataclass(frozen=True)
class Cure:
    title: str
    code: str
    option: tuple[str, object] | None = None  # an argument of torch.compile; any other cure is run as its code
    needs_program: bool = False  # a recording has no modules

    def applied_to(self, request: Request) -> Request:
        return request.with_option(*self.option) if self.option else request.varied(self.title, Setup(self.code))


def in_aten(operators: Sequence[str]) -> Cure:
    listed = ", ".join(f"torch.ops.{name}" for name in operators)
    code = _FALLBACK.format(operators=listed, tag=hashlib.sha256(listed.encode()).hexdigest()[:6])
    return Cure(f"run {', '.join(operators)} in ATen", code)


def uncompiled(module_class: str) -> Cure:
    return Cure(f"leave {module_class} uncompiled", _UNCOMPILED.format(name=module_class), needs_program=True)


def untraced(module: str, name: str) -> Cure:
    return Cure(f"leave {name} uncompiled", _UNTRACED.format(module=module, name=name), needs_program=True)


def option(name: str, value: object) -> Cure:
    return Cure(f"{name}={value}", f"torch.compile(..., {name}={value!r})", (name, value))


def settings(place: Place, with_inductor: bool, after_right_calls: bool) -> list[Cure]:
    device = "gpu" if place.device.generates_cuda else "cpu"
    release = tuple(map(int, re.findall(r"\d+", place.environment.torch)[:2]))
    cures = []
    for name, value, devices in _FOR_LATER_CALLS + _SETTINGS if after_right_calls else _SETTINGS + _FOR_LATER_CALLS:
        package, _, setting = name.partition(".config.")
        applies = devices in (device, "any") and release >= _SINCE.get(name, ())
        if applies and (with_inductor or not name.startswith(_INDUCTOR)):
            cures.append(Cure(f"{setting}={value!r}", f"import {package}.config\n{name} = {value!r}"))
    return cures
