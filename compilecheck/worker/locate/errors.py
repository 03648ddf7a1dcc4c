"""Finds the operators behind a compile error, and behind a kernel that raises, overflows or crashes."""

import contextlib
import linecache
import mmap
import pickle
import re
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from compilecheck.protocol.outcomes import UserLine
from compilecheck.worker.locate import alone, kernels, origins, pieces, ranks
from compilecheck.worker.locate.alone import PieceTester, Symptom
from compilecheck.worker.locate.findings import Group
from compilecheck.worker.locate.runs import GraphRun, copies

# The variables in which the compiler's own functions hold the node that they are working on.
_AT_WORK = ("n", "node", "nodes", "node1", "node2", "node_schedule", "buffer")
_HINTS = 2
_SHARED_BYTES = 1 << 16


def narrow(run: GraphRun, symptom: Symptom, deadline: float) -> Group | None:
    run = replace(run, launch=run.launch or _unbuilt(run))
    tester = PieceTester(run, _values(run), symptom, deadline)
    everything = [node for node in pieces.operations(run.graph.nodes) if not ranks.may_talk(run.graph, node)]
    groups: list[list[Any]] = []
    for hint in [launched(run)] if run.launch else _at_work(run):
        lines = set(origins.on_the_lines_of(hint, everything))
        near = {each for node in (*hint, *lines) for each in (node, *node.all_input_nodes, *node.users)}
        groups += [[node for node in everything if node in chosen] for chosen in (hint, {*hint, *lines}, near)]
    for nodes in filter(None, {tuple(group): group for group in (*groups, everything)}.values()):
        for each in tester.in_both_shapes():
            if found := each.fails(nodes):
                kernel = run.launch.kernel if run.launch else None
                return Group(each, each.smallest(nodes), found, kernel, launched=launched(run))
    return _quoted_kernel(tester)


def _quoted_kernel(tester: PieceTester) -> Group | None:
    """Triton quotes the kernel that it cannot compile. If that is the program's own, this is where it is launched."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    quoted = re.search(r"CompilationError: at \d+:\d+:\s+def (\w+)\(", str(tester.run.error))
    if not quoted:
        return None
    launches = []
    for node in tester.run.graph.nodes:
        if "kernel_idx" in node.kwargs:
            kernel = kernel_side_table.get_kernel(node.kwargs["kernel_idx"])
            if getattr(kernel, "base_fn", kernel).__name__ == quoted[1]:  # an autotuner wraps it
                launches.append(node)
    # Of several launches, only some may have the arguments that it fails with.
    return Group(tester, launches, "error", quoted[1], proved=False) if len(launches) == 1 else None


def _values(run: GraphRun) -> pieces.Values:
    is_dynamos = run.graph.backend is not None
    if run.inputs is None or (is_dynamos and ranks.talks(run.graph)):
        return pieces.MadeUp(run.graph)
    with contextlib.nullcontext() if is_dynamos else ranks.unconnected():
        return pieces.evaluate(run)


def launched(run: GraphRun) -> list[Any]:
    """The nodes of the kernel that was running."""
    buffers = run.launch.buffers if run.launch else ()
    names = {name for buffer in buffers for name in run.graph.computes.get(buffer, ())}
    return pieces.operations([node for node in run.graph.nodes if node.name in names])


def _unbuilt(run: GraphRun) -> kernels.Launch | None:
    """The kernel that the generated module was building, or waiting for, as it was loaded."""
    frames = list(_frames(run.error))
    for frame in frames if run.graph.computes else ():
        if frame.f_code.co_name == "<module>" and "async_compile" in frame.f_globals:
            path = frame.f_code.co_filename
            waited = [each.f_locals.get("key") for each in frames if each.f_code.co_name == "_wait_futures"]
            name = waited[0] if waited else linecache.getline(path, frame.f_lineno).partition(" =")[0]
            return kernels.first_launch(path, name)
    return None


def _at_work(run: GraphRun) -> list[list[Any]]:
    """The nodes that the compiler had in hand as it raised, from the innermost frame outwards."""
    hints: list[list[Any]] = []
    for frame in reversed(list(_frames(run.error))):
        if "/torch/" in frame.f_code.co_filename:
            names = {name for variable in _AT_WORK for name in _names_in(frame.f_locals.get(variable))}
            if (nodes := [node for node in run.graph.nodes if node.name in names]) and nodes not in hints:
                hints.append(nodes)
    return hints[:_HINTS]


def line_named_by(run: GraphRun) -> UserLine | None:
    """That of the node which the error's message names, and which the frame that raised holds."""
    frames, words = list(_frames(run.error)), set(re.findall(r"(?i)\bnode:? %?(\w+)", str(run.error)))
    held = [each for each in frames[-1].f_locals.values() if isinstance(each, torch.fx.Node)] if frames else []
    return next((run.scope.origin(node).line for node in held if node.name in words), None)


def _frames(error: BaseException | None) -> Iterator[Any]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield from (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        error = error.__cause__ or error.__context__


def _names_in(value: Any) -> list[str]:
    from torch._inductor import ir, scheduler

    if isinstance(value, torch.fx.Node):
        return [value.name]
    if isinstance(value, list | tuple):
        return [name for each in value for name in _names_in(each)]
    if isinstance(value, scheduler.BaseSchedulerNode):
        return _names_in([each.node for each in value.get_nodes()])
    return _names_in(list(value.origins)) if isinstance(value, ir.Operation) else []


def crashing(run: GraphRun) -> GraphRun | None:
    """Tries the graph in a fork before the program does. If that dies: the run, with the kernel that it died in."""
    if torch.cuda.is_initialized():  # no fork can use it
        return None
    with mmap.mmap(-1, _SHARED_BYTES) as shared:

        def starting(launch: kernels.Launch) -> None:
            shared.seek(0)
            shared.write(pickle.dumps(launch))

        def work() -> None:
            with (
                contextlib.suppress(Exception),
                run.as_it_ran(),
                ranks.unconnected(),
                kernels.following(run.graph, starting, lambda *_: None),
            ):
                run.graph.wrapper.call(copies(run.inputs or []))

        shared.write(pickle.dumps(None))
        return replace(run, launch=pickle.loads(shared)) if alone.kills(work) else None
