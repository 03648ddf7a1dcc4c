"""Lists the steps that torch's `CompilerBisector` can switch off, and skips some of them.

Only its hook is replaced. Its own driver keeps state in, and deletes, Inductor's cache folder.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.protocol.outcomes import Unsupported
from compilecheck.protocol.probes import SteerSteps, Step
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


def install(patches: Patches, plan: SteerSteps) -> None:
    from torch._inductor.compiler_bisector import CompilerBisector
    from torch._inductor.graph import GraphLowering

    counts: Counter[str] = Counter()

    def skips(_backend: str, subsystem: str, debug_info: Callable[[], str] | None = None) -> bool:
        if debug_info is None:  # a whole subsystem, and no step of it
            return False
        caller = sys._getframe(1).f_locals
        if isinstance(node := caller.get("n"), torch.fx.Node):
            backward = getattr(caller.get("self"), "is_backward", False)
            step = Step(subsystem, str(node.target), "backward" if backward else "forward", node.stack_trace or "")
        else:
            step = Step(subsystem, str(caller["op"]) if "op" in caller else debug_info())
        channel.send(step)
        counts[subsystem] += 1
        return subsystem == plan.subsystem and counts[subsystem] > plan.first

    patches.set(CompilerBisector, "disable_subsystem", staticmethod(skips))
    lower = GraphLowering.run

    def lower_in_steps(lowering: Any, *args: Any) -> Any:
        result = lower(lowering, *args)
        has_operators = any(isinstance(node.target, torch._ops.OpOverload) for node in lowering.graph.nodes)
        if has_operators and not counts["lowerings"]:  # or the search would find that no step matters
            channel.finish(Unsupported("AttributeError: Inductor does not offer its lowerings to CompilerBisector"))
        return result

    patches.set(GraphLowering, "run", lower_in_steps)
