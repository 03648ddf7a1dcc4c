"""One trial's use of the simulator: what it finds, and the fall back to compile-only where it cannot go on."""

import linecache
import re
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

import torch

from compilecheck.frames import frames_in, is_library
from compilecheck.protocol.events import CheckedKernels, Direction, LeftSimulation, Simulated
from compilecheck.protocol.outcomes import BadKernel, LaunchedKernel, UserLine
from compilecheck.worker import channel
from compilecheck.worker.devices.card import graphs
from compilecheck.worker.simulator.budget import Allowance
from compilecheck.worker.simulator.errors import CannotSimulate, KernelFault, OutOfBounds

_GENERATED_NAME = re.compile(r"'(buf\d+|[su]\d+|z[uf]+\d+)\w*'")


class Simulation:
    def __init__(self) -> None:
        self.running, self._budget = False, Allowance()
        self.candidates, self._candidates_budget = 0, Allowance(work=0)  # of Inductor's autotuner
        self._built: set[str] = set()  # the program's own kernels, by the hash of each form that Triton has built
        self._accesses = 0  # by those
        self._seconds, self._timeout_restarts, self._test = 0.0, False, ""

    def start(self, seconds: float, timeout_restarts: bool) -> None:
        self.running, self._budget = True, Allowance(seconds=seconds)
        self._seconds, self._timeout_restarts = seconds, timeout_restarts
        self._candidates_budget = Allowance(seconds=seconds / 2)

    def _begin_step(self) -> None:
        """A graph, or a launch of the program's. Where the timeout restarts, only each step has a limit on its time."""
        if (test := channel.current_test()) != self._test:  # each has a budget of its own, however long the suite is
            self._test, self._budget = test, Allowance(seconds=self._seconds)
        if self._timeout_restarts:
            self._budget.seconds = self._seconds

    def give_up(self, error: Exception) -> None:
        """For the rest of the trial: later values would depend on those that are missing now."""
        first_line = str(error).partition("\n")[0]
        known = isinstance(error, CannotSimulate)
        channel.send(LeftSimulation(first_line if known else f"on the CPU, {type(error).__name__}: {first_line}"))
        self.running = False

    def launch(self, kernel: Any, compiled: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        """Run a kernel that the program launches itself. False if it was not run."""
        if compiled:
            self._built.add(compiled.hash)
            channel.send(CheckedKernels(len(self._built), self._accesses))
        if not self.running:
            return False
        self._begin_step()
        try:
            from compilecheck.worker.simulator import launch

            self._accesses += self._launch(kernel, *launch.as_called(kernel, grid, args, kwargs))
        except (KernelFault, CannotSimulate, ImportError) as error:
            if channel.current_phase() == "compare":  # a trial run in float64, say, which is free to fail
                raise
            if not isinstance(error, KernelFault):
                self.give_up(error)
                return False
            channel.send(Simulated())
            if not isinstance(error, OutOfBounds):
                raise
            path, line = error.source
            source = linecache.getline(path, line).strip()
            _report(error, error.argument, UserLine(path, line, error.kernel, source), generated=False)
        channel.send(Simulated())
        channel.send(CheckedKernels(len(self._built), self._accesses))
        channel.send(LaunchedKernel(_definition(kernel.fn.__code__), _direction()))
        return True

    def launch_candidate(self, kernel: Any, grid: Any, values: dict[str, Any], types: dict[str, Any]) -> None:
        """Check the accesses of a kernel that the autotuner tries. No result depends on it, so it may be left out."""
        from compilecheck.worker.simulator import launch

        self.candidates += 1
        if not self.running:
            return
        try:
            launch.launch(kernel, grid, values, types, self._candidates_budget)
        except CannotSimulate as error:
            channel.not_compared(f"the accesses of some of the autotuner's candidates, because {error}")
        except KernelFault as fault:
            channel.send(Simulated())
            _report(fault, fault.argument, None, generated=True)

    def _launch(self, kernel: Any, grid: Any, values: dict[str, Any], types: dict[str, Any], asserts: bool) -> int:
        from compilecheck.worker.simulator import launch

        return graphs.launch(lambda: launch.launch(kernel, grid, values, types, self._budget, asserts), values.values())

    def load(self, lowering: Any, path: str, tuners: dict[str, Any], constants: dict[str, Any], graph: Any) -> Any:
        """The module of Inductor's wrapper. Its `call` runs `graph` instead, once the simulator has given up."""
        from compilecheck.worker.simulator import wrapper

        kernels = {name: wrapper.Kernel(tuner, self._launch) for name, tuner in tuners.items()}
        module = wrapper.load(path, kernels, constants)
        overwritten = {*lowering.mutated_input_idxs, *((lowering.is_backward and lowering.bw_donated_idxs) or ())}
        lines = {buffer.get_name(): line for buffer in lowering.buffers if (line := _user_line(buffer))}
        simulated = module.call
        module.call = lambda args: self._call(simulated, graph, args, overwritten, lines)
        return module

    def _call(
        self,
        simulated: Any,
        graph: Callable[..., Any],
        args: list[Any],
        overwritten: set[int],
        lines: dict[str, UserLine],
    ) -> Any:
        if not self.running:
            return graph(*args)
        storages = [args[index].untyped_storage() for index in overwritten]
        saved, random_state = [storage.clone() for storage in storages], torch.cuda.get_rng_state()
        channel.send(Simulated())
        self._begin_step()
        try:
            return simulated(list(args))
        except Exception as error:
            if isinstance(error, NameError) and _GENERATED_NAME.search(str(error)):
                raise
            problem = error
        for storage, copy in zip(storages, saved):
            storage.resize_(copy.nbytes()).copy_(copy)
        torch.cuda.set_rng_state(random_state)
        results = graph(*args)  # an error that is the program's own, such as a bad index, is raised here too
        if isinstance(problem, KernelFault) and self.running:
            written = [name for argument, name in problem.buffers.items() if "out_ptr" in argument]
            line = next((lines[name] for name in (*written, *problem.buffers.values()) if name in lines), None)
            buffer = problem.argument and f"{problem.argument} ({problem.buffers[problem.argument.partition('[')[0]]})"
            _report(problem, buffer, line, generated=True)
        self.give_up(problem)
        return results


def _direction() -> Direction:
    return "backward" if torch._C._current_graph_task_id() >= 0 else "forward"


def _definition(code: CodeType) -> UserLine:
    lines = enumerate(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :], code.co_firstlineno)
    line, source = next((each for each in lines if "def " in each[1]), (code.co_firstlineno, ""))
    return UserLine(code.co_filename, line, code.co_name, source.strip())


def _report(fault: KernelFault, buffer: str, line: UserLine | None, generated: bool) -> NoReturn:
    channel.finish(
        BadKernel(
            fault="out-of-bounds access" if isinstance(fault, OutOfBounds) else "device-side assert",
            detail=str(fault),
            kernel=fault.kernel,
            buffer=buffer,
            line=line,
            generated=generated,
            direction=_direction(),
        )
    )


def _user_line(buffer: Any) -> UserLine | None:
    """The innermost line of the user's behind a buffer of Inductor's."""
    for node in (getattr(buffer, "origin_node", None), *getattr(buffer, "origins", ())):
        for path, line, function, _ in reversed(frames_in(getattr(node, "stack_trace", None) or "")):
            if not is_library(path):
                return UserLine(path, line, function, linecache.getline(path, line).strip())
    return None
