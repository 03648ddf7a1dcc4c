"""Transplants into the installed torch, from a made-up build that differs from it in one file."""

import importlib.util
from pathlib import Path

from compilecheck.protocol.transplants import LinesRun, NotGrafted, TraceLines, Transplant
from compilecheck.transplant import overlays
from compilecheck.transplant.definitions import OLDER
from compilecheck.transplant.wheels import Wheels

INSTALLED = Path(importlib.util.find_spec("torch").origin).parent
PROGRAM = "torch.compile(lambda x: x.sin() + 1)(torch.ones(4))"


def transplanted(request, file, old, new):
    """The request, with what differs in a build whose file has the new text in place of the old."""
    wheels = Wheels(INSTALLED, Path("other").absolute())
    (wheels.roots[1] / file).parent.mkdir(parents=True)
    (wheels.roots[1] / file).write_text(wheels.text(OLDER, file).replace(old, new, 1))
    changes = wheels.changes_in(file)
    folder = overlays.of_changes(wheels, OLDER, changes).write(Path("overlays").absolute())
    grafts = [overlays.graft_of(each, OLDER) for each in changes if each.kind != "file"]
    return request.probing("a transplant", Transplant(folder, grafts))


def test_a_method_is_replaced_in_one_trial_only(session, request_for):
    request, call = request_for(PROGRAM), "return super().run(*args)"
    broken = transplanted(request, "_inductor/graph.py", call, "raise KeyError(super().run.__qualname__)")
    assert "Interpreter.run" in session.oracle.ask(broken).failure.message
    traced = session.oracle.ask(request.probing("tracing", TraceLines()))
    run = {line for event in traced.attempt.all(LinesRun) for line in event.lines.get("_inductor/graph.py", ())}
    lines = (INSTALLED / "_inductor/graph.py").read_text().split("\n")
    assert traced.trial.status == "pass" and call in {lines[number - 1].strip() for number in run}


def test_a_header_takes_effect_and_stays_out_of_the_shared_one(session, request_for):
    request = request_for(PROGRAM)
    assert session.oracle.ask(request).trial.status == "pass"
    shared = set(request.place.spec.toolchain.glob("headers/**/*"))
    header = "include/torch/csrc/inductor/cpp_prefix.h"
    broken = transplanted(request, header, "#pragma once", "#include <planted.h>")
    assert "planted.h" in session.oracle.ask(broken).failure.traceback
    assert set(request.place.spec.toolchain.glob("headers/**/*")) == shared


def test_a_new_field_of_a_dataclass_asks_for_a_new_interpreter(session, request_for):
    head = "class GraphCompileReason:\n"
    request = transplanted(request_for(PROGRAM), "_dynamo/output_graph.py", head, f"{head}    planted: int = 0\n")
    assert session.oracle.ask(request).attempt.all(NotGrafted) == [NotGrafted(0)]
