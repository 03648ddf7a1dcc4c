"""Which stage of the compiler a stack is in, and in which direction."""

import functools
import re
from collections.abc import Sequence
from typing import Literal

from compilecheck.frames import Frame

# Matched against "module:function". The innermost frame that matches any rule decides, so helpers
# that several stages share are left out, and their caller speaks for them.
_RULES = [
    (stage, re.compile(pattern))
    for stage, pattern in {
        "cpp_compile": r"_inductor/(cpp_builder|cpu_vec_isa)\.py|codecache\.py:(_worker_compile_cpp|load_fn)",
        "triton_compile": r"^triton/(compiler|backends/\w+/compiler)|triton_heuristics\.py:_?precompile"
        r"|triton_heuristics\.py:_make_launchers"
        r"|compile_tasks\.py:_worker_compile_triton|async_compile\.py:triton",
        "runtime": r"output_code\.py:__call__|runtime_wrappers\.py:(runtime_wrapper|backward|_backward_impl)$"
        r"|cudagraph_trees\.py",
        "inductor_codegen": r"_inductor/graph\.py:(codegen|_?compile_to_module)|scheduler\.py:_?codegen",
        "inductor_scheduling": r"_inductor/graph\.py:_update_scheduler|scheduler\.py:(_init|fuse_nodes)$",
        "inductor_lowering": r"_inductor/graph\.py:(run|run_node|call_function)$|_inductor/lowering\.py",
        "inductor_passes": r"_inductor/fx_passes/|compile_fx\.py:(_recursive_\w+_passes|codegen_and_compile)",
        "partitioner": r"_functorch/partitioners\.py",
        "decomposition": r"proxy_tensor\.py:maybe_handle_decomp|_inductor/decomposition\.py",
        "aot_autograd": r"_functorch/(aot_autograd\.py:(aot_module|create_aot)|_aot_autograd/(graph_|collect_meta))"
        r"|_dynamo/backends/common\.py",
        "dynamo": r"_dynamo/(symbolic_convert|convert_frame|output_graph|guards|variables/)",
    }.items()
]
# Older logs, and logs cut short, may show nothing but a leaf.
_LEAVES = (
    ("torch/_inductor/codegen/", "inductor_codegen"),
    ("torch/_inductor/scheduler", "inductor_scheduling"),
    ("torch/_inductor/ir.py", "inductor_lowering"),
    ("torch/_inductor/kernel/", "inductor_lowering"),
    ("torch/_decomp/", "decomposition"),
)
_BACKWARD = {"_engine_run_backward", "_backward_impl", "compile_fx_backward", "bw_compiler"}

COMPILE_STAGES = frozenset(stage for stage, _ in _RULES) - {"runtime"}
BEFORE_TRITON = COMPILE_STAGES - {"triton_compile"}


@functools.lru_cache(8192)
def _stage_at(module: str, function: str) -> str | None:
    return next((stage for stage, pattern in _RULES if module and pattern.search(f"{module}:{function}")), None)


def stage_of(frames: Sequence[Frame]) -> str:
    """`frames` run from the outermost to the innermost."""
    for frame in reversed(frames):
        if found := _stage_at(frame.module, frame.function):
            return found
    for frame in reversed(frames):
        for prefix, stage in _LEAVES:
            if frame.module.startswith(prefix):
                return stage
    return "runtime"


def direction_of(frames: Sequence[Frame]) -> Literal["forward", "backward"]:
    return "backward" if any(frame.function in _BACKWARD for frame in frames) else "forward"
