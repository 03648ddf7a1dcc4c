"""Writes down the failing part of a graph, its inputs and the program's settings, so that only torch is needed."""

import contextlib
import os
import tempfile
from dataclasses import replace
from typing import Any

import torch

from compilecheck.protocol.locating import Recorded, RecordedPart
from compilecheck.worker.hooks import choices, graph_capture, variables
from compilecheck.worker.locate import origins, pieces, ranks
from compilecheck.worker.locate.alone import PieceTester
from compilecheck.worker.locate.findings import Group
from compilecheck.worker.locate.runs import copies

_MOST_BYTES = 256 << 20  # for one part; larger inputs are made up instead


def _changed_settings() -> list[str]:
    """A line of Python for each of torch's global settings that does not have its default."""
    lines = []
    if (dtype := torch.get_default_dtype()) != torch.float32:
        lines.append(f"torch.set_default_dtype({dtype})")
    if torch.are_deterministic_algorithms_enabled():
        lines.append("torch.use_deterministic_algorithms(True)")
    with contextlib.suppress(RuntimeError):  # raised if the program has used the newer switches
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            lines.append(f"torch.set_float32_matmul_precision({precision!r})")
    by_variables = [setting for _, settings in variables.chosen() for setting in settings]
    for config, key, value in choices.changed_settings(by_variables):
        if key != "fallback_random":
            lines.append(f"{config.__name__}.{key} = {value!r}")
    return lines


def record(group: Group, folder: str) -> Recorded:
    parts = [_part(group.tester, group.nodes, folder)]
    run = group.tester.run
    # The user's own operators say more to a reader than ATen's.
    if (parent := run.parent) is not None and not (ranks.talks(run.graph) or ranks.talks(parent.graph)):
        with contextlib.suppress(Exception):
            operations = pieces.operations(parent.graph.nodes)
            # One of torch's own modules that is compiled by itself has no lines.
            nodes = origins.on_the_lines_of(group.nodes, operations) or operations
            values = pieces.MadeUp(parent.graph) if parent.inputs is None else pieces.evaluate(parent)
            tester = replace(group.tester, run=parent, values=values, backward=run.graph.is_backward)
            parts[:0] = [_part(tester, nodes, folder)] if nodes else []
    return Recorded(parts, _changed_settings())


def _part(tester: PieceTester, nodes: list[Any], folder: str) -> RecordedPart:
    run, piece = tester.run, tester.cut(nodes)
    inputs = [node.name for node in piece.module.graph.find_nodes(op="placeholder")]
    with run.as_it_ran():
        captured = graph_capture.capture(piece.module, copies(piece.inputs))[0]
    saved, room = [], _MOST_BYTES if os.path.isdir(folder) else -1  # the folder may be another machine's
    folder = tempfile.mkdtemp(dir=folder) if room > 0 else folder
    for name, value in zip(inputs, piece.inputs if run.inputs is not None else ()):
        if isinstance(value, torch.Tensor) and (size := value.untyped_storage().nbytes()) <= room:
            torch.save(value.detach(), os.path.join(folder, f"{name}.pt"))
            saved.append(name)
            room -= size
    return RecordedPart(replace(captured, dynamic=tester.dynamic), tester.backward, folder, saved)
