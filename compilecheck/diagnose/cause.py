"""Why a boundary is where it is: the `if` in torch at which the two compiles part ways.

Two sizes differ at many harmless branches. A branch is named only if forcing it the passing way
makes the failing size pass, and, for a wrong result, forcing it the failing way breaks the passing size.
"""

from collections.abc import Callable

from compilecheck.diagnose.session import Session
from compilecheck.protocol.jobs import Cubins
from compilecheck.protocol.probes import Branch, BranchesTaken, ForceBranch, KernelDefined, Reach, TraceBranches
from compilecheck.report.model import Failure
from compilecheck.report.searches import Boundary, Cause
from compilecheck.running.request import Request, Verdict
from compilecheck.search import traces
from compilecheck.search.answers import Answer
from compilecheck.search.sizes import Region
from compilecheck.search.traces import Evaluation, Parting
from compilecheck.verdicts.answers import answer_of

_MOST_CANDIDATES = 12


def traced(request: Request, reach: Reach = "all", cubins: Cubins = "never") -> Request:
    return request.probing("branch trace", TraceBranches(reach), cubins=cubins)


def evaluations(verdict: Verdict) -> list[Evaluation]:
    return [Evaluation(**vars(each)) for taken in verdict.attempt.all(BranchesTaken) for each in taken.branches]


class Inquiry:
    """Starts the first traces at once, so that other trials can run before `finish`."""

    def __init__(self, session: Session, at: Callable[[int], Request], boundary: Boundary, failure: Failure) -> None:
        self.session, self.at, self.boundary, self.failure = session, at, boundary, failure
        self.cubins: Cubins = "last" if failure.stage == "triton_compile" else "never"
        # Tracing all takes three times as long as a compile. For a GPU, most limits lie in the lowering.
        for_gpu = at(boundary.failing).place.device.generates_cuda
        self.reaches: list[Reach] = ["lowering", "all"] if for_gpu else ["all"]
        session.oracle.start(self._pair(self.reaches[0]))

    def _answer(self, verdict: Verdict) -> Answer:
        return answer_of(verdict.trial, self.failure)

    def _trace(self, size: int, reach: Reach = "all") -> Request:
        return traced(self.at(size), reach, self.cubins)

    def _pair(self, reach: Reach) -> list[Request]:
        return [self._trace(size, reach) for size in (self.boundary.passing, self.boundary.failing)]

    def finish(self, region: Region) -> None:
        """Fills in the boundary."""
        self.session.progress.step("looking for the cause")
        with self.session.step("the search for the cause", None):
            self.boundary.cause = self._search(region)
        if cause := self.boundary.cause:
            self.session.progress.found(f"the cause is at {cause.file}:{cause.line}: {cause.source}")

    def _search(self, region: Region) -> Cause | None:
        boundary = self.boundary
        for reach in self.reaches:
            passing, failing = self.session.oracle.ask_all(self._pair(reach))
            # A pass under force would prove nothing if the size passes here without it.
            if self._answer(passing) is not Answer.PASS or self._answer(failing) is not Answer.SAME:
                return None
            boundary.passing_kernels, boundary.failing_kernels = _kernels(passing), _kernels(failing)
            pair = evaluations(passing), evaluations(failing)
            # A limit that lies right at the boundary needs no other sizes to speak for it.
            direct = [
                each for each in traces.partings(*pair) if each.is_limit_between(boundary.passing, boundary.failing)
            ]
            if cause := self._first_proven(direct[:1]):
                return cause
        found = traces.partings(*pair, *self._controls(region))
        # After the first parting, one that reads no differing number only follows from another.
        rest = [each for each in found if (each is found[0] or each.on_numbers) and each not in direct[:1]]
        return self._first_proven(rest[:_MOST_CANDIDATES])

    def _controls(self, region: Region) -> list[list[list[Evaluation]]]:
        """Traces of the next passing size and of the next failing one, where there are such."""
        passing, failing = self.boundary.passing, self.boundary.failing
        wanted = {}
        for answer, edge, other in ((Answer.PASS, passing, failing), (Answer.SAME, failing, passing)):
            if beyond := [n for n in region.sizes(answer) if (n - edge) * (edge - other) > 0]:
                wanted[answer] = self._trace(min(beyond, key=lambda n: abs(n - edge)))
        controls: dict[Answer, list[list[Evaluation]]] = {Answer.PASS: [], Answer.SAME: []}
        for answer, verdict in zip(wanted, self.session.oracle.ask_all(wanted.values())):
            if self._answer(verdict) is answer:
                controls[answer].append(evaluations(verdict))
        return list(controls.values())

    def _first_proven(self, candidates: list[Parting]) -> Cause | None:
        forced = (self._flipped(self.boundary.failing, each.failing) for each in candidates)
        position = self.session.oracle.first(forced, lambda verdict: self._answer(verdict) is Answer.PASS)
        if position is None or self._may_pass_by_luck(candidates[position]):
            return None
        return _as_cause(candidates[position])

    def _may_pass_by_luck(self, parting: Parting) -> bool:
        """Each size has its own input values, and those of the passing size may just not show a wrong result."""
        if self.failure.kind != "mismatch":
            return False
        broken = self.session.oracle.ask(self._flipped(self.boundary.passing, parting.passing))
        return self._answer(broken) is not Answer.SAME

    def _flipped(self, size: int, evaluation: Evaluation) -> Request:
        branch = Branch(*evaluation._replace(outcome=not evaluation.outcome))
        return self.at(size).probing("forced branch", ForceBranch(branch), cubins=self.cubins)


def _as_cause(parting: Parting) -> Cause:
    good, bad = parting.passing, parting.failing
    return Cause(
        file=bad.file, line=bad.line, source=f"if {bad.test}:", passing_values=good.values, failing_values=bad.values
    )


def _kernels(verdict: Verdict) -> list[str]:
    return list(dict.fromkeys(each.name for each in verdict.attempt.all(KernelDefined)))
