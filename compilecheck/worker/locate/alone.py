"""Compiles a piece of a graph by itself, and says whether it fails as the whole did."""

import contextlib
import faulthandler
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck import stages
from compilecheck.logs import parse
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import Outcome, Overflow
from compilecheck.search.shrink import shrink
from compilecheck.verdicts import signature
from compilecheck.worker import channel
from compilecheck.worker.compare import rules
from compilecheck.worker.compare.call_evidence import CallEvidence
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.results import is_output
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.hooks import graph_runs
from compilecheck.worker.locate import buffers, pieces
from compilecheck.worker.locate.pieces import Subgraph, Values
from compilecheck.worker.locate.runs import GraphRun, copies

Compiled = Callable[..., Any]
# Given a piece, how to compile it, and whether to differentiate it: the symptom, or None if it works.
Symptom = Callable[[Subgraph, Callable[[], Compiled], bool], str | None]
BEFORE_INDUCTOR = ("aot_eager", "aot_eager_decomp_partition")
_CRASH_SECONDS = 60
_TORCHS_BACKENDS = ("inductor", "aot_eager", "aot_eager_decomp_partition", "cudagraphs")


class OutOfTime(Exception):
    pass


class ProcessEnded(BaseException):
    """Stands for the end of the process, which a piece must not bring about."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass
class PieceTester:
    """Where the pieces of one graph are tried."""

    run: GraphRun
    values: Values
    symptom: Symptom
    deadline: float
    backward: bool = False
    backend: Any = None  # in place of the program's own
    dynamic: bool = False

    @property
    def backend_is_torchs(self) -> bool:
        own = self.run.graph.backend
        return bool(self.backend) or own is None or getattr(own, "__name__", "") in _TORCHS_BACKENDS

    def in_both_shapes(self) -> list["PieceTester"]:
        """Fixed sizes first, which are quicker and make a plainer reproducer."""
        sizes = [False, True] if pieces.is_dynamic(self.run.graph) else [False]
        return [replace(self, dynamic=dynamic) for dynamic in sizes]

    def cut(self, nodes: Sequence[Any], apart: bool = False) -> Subgraph:
        return pieces.cut(self.run.graph, nodes, self.values, apart, sizes_in=self.dynamic)

    def fails(self, nodes: Sequence[Any]) -> str | None:
        # A piece that cannot be cut out, or that fails in another way, shows nothing.
        with self._in_time(), contextlib.suppress(Exception, ProcessEnded, CannotReplay):
            piece = self.cut(nodes)
            return self.symptom(piece, lambda: self._compile(piece), self.backward) if nodes else None
        return None

    def wrong_alone(self, nodes: Sequence[Any]) -> list[Any]:
        """The likely ones, from a single compile in which every node has inputs of its own."""
        nodes = [node for node in nodes if not pieces.is_random(node) and "empty" not in pieces.operator_of(node)]
        with self._in_time(), contextlib.suppress(Exception, ProcessEnded, CannotReplay):
            piece = self.cut(nodes, apart=True)
            results = self._compile(piece)(*copies(piece.inputs)), piece.module(*copies(piece.inputs))
            return list(dict.fromkeys(node for node, *both in zip(piece.makers, *results) if buffers.is_off(*both)))
        return []

    def smallest(self, nodes: list[Any]) -> list[Any]:
        """`nodes` must fail."""
        tried: set[frozenset[Any]] = set()

        def first_that_fails(choices: list[list[Any]]) -> int | None:
            for position, choice in enumerate(choices):
                if frozenset(choice) not in tried and self.fails(choice):
                    return position
                tried.add(frozenset(choice))
            return None

        return shrink(nodes, first_that_fails)

    @contextlib.contextmanager
    def _in_time(self) -> Iterator[None]:
        if time.monotonic() > self.deadline:
            raise OutOfTime
        with self.run.as_it_ran(), torch._inductor.config.patch(self.run.graph.config):
            yield

    def _compile(self, piece: Subgraph) -> Compiled:
        from torch._inductor import compile_fx

        backend = self.backend or self.run.graph.backend
        if backend is None and not self.dynamic:  # Dynamo cannot trace all that may be in a graph of Inductor
            own = torch.fx.GraphModule(piece.module, piece.module.graph.__deepcopy__())
            return compile_fx.compile_fx(own, piece.inputs)
        return torch._dynamo.optimize(backend or "inductor", dynamic=self.dynamic)(piece.for_dynamo())


def _exercise(compiled: Compiled, piece: Subgraph, backward: bool) -> None:
    results = pytree.tree_leaves(compiled(*copies(piece.inputs)))
    if backward:
        torch.autograd.backward([each.sum() for each in results if getattr(each, "requires_grad", False)])


def differs(job: Job) -> Symptom:
    """By the rules of every verdict."""

    def symptom(piece: Subgraph, compile: Callable[[], Compiled], backward: bool) -> str | None:
        call = Call(piece.module.forward, None, tuple(piece.inputs), {})
        evidence = CallEvidence(call, {})
        if backward:  # random weights: under a plain sum, the gradient of a softmax or a norm is all zero
            outputs = [path for path in filter(is_output, evidence.eager) if evidence.eager[path].requires_grad]
            evidence = CallEvidence(call, {}, {path: torch.randn_like(evidence.eager[path]) for path in outputs})
        compiled = compile()
        if backward:  # its first backward pass compiles and fills caches, which a replay may not do
            _exercise(compiled, piece, backward)
        got = call.replay(compiled, evidence.cotangents)
        discrepancy = rules.first_mismatch(got, evidence, rules.Tolerance(job.rtol, job.atol))
        return discrepancy.nature if discrepancy else None

    return symptom


def strays(piece: Subgraph, compile: Callable[[], Compiled], backward: bool) -> str | None:
    """For a part of what is known to be wrong. Alone, its error may look like a tie, which the rules allow."""
    results = compile()(*copies(piece.inputs)), piece.module(*copies(piece.inputs))
    return "values" if buffers.is_off(*results) else None


def _signature(traceback: str) -> signature.Signature:
    return signature.of_error(parse.errors_in(traceback)[0])


def raises(traceback: str) -> Symptom:
    wanted = _signature(traceback)

    def symptom(piece: Subgraph, compile: Callable[[], Compiled], backward: bool) -> str | None:
        try:
            with graph_runs.generating_only(wanted.stage in stages.BEFORE_TRITON - {"cpp_compile"}):
                _exercise(compile(), piece, backward)
        except Exception as error:
            return "error" if _signature(channel.describe(error)).id == wanted.id else None
        return None

    return symptom


def overflows(settle: Callable[[], None]) -> Symptom:
    def symptom(piece: Subgraph, compile: Callable[[], Compiled], backward: bool) -> str | None:
        try:
            _exercise(compile(), piece, backward)
            settle()
        except ProcessEnded as end:
            return "overflow" if isinstance(end.outcome, Overflow) else None
        return None

    return symptom


def crashes(piece: Subgraph, compile: Callable[[], Compiled], backward: bool) -> str | None:
    compiled = compile()
    return "crash" if kills(lambda: _exercise(compiled, piece, backward)) else None


def kills(work: Callable[[], object]) -> bool:
    """Whether a signal ends a fork that does this work."""
    pid = os.fork()
    if pid == 0:
        try:
            faulthandler.disable()
            channel.fall_silent()
            torch._inductor.config.compile_threads = 1  # its pool did not survive the fork either
            signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
            signal.alarm(_CRASH_SECONDS)
            # OpenMP's threads did not survive the fork. A new thread gets new ones.
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])
