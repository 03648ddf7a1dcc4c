"""Jobs and attempts for tests that start no worker."""

from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.devices import Cpu
from compilecheck.protocol.events import Started, Tally
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import CompiledError, Finished
from compilecheck.protocol.programs import ScriptRun, Source

JOB = Job(program=ScriptRun(Source("s.py", "", {})), device=Cpu(), timeout=10)
COMPARED = Tally(calls=1, compared=1, graphs=1)
PASSES = [COMPARED, Finished()]


def traceback(last_line, file="/env/site-packages/torch/_inductor/lowering.py"):
    return f'Traceback (most recent call last):\n  File "{file}", line 1, in f\n    g()\n{last_line}\n'


def crashes(message="KeyError: 'lowering'"):
    return [CompiledError(traceback(message))]


def attempt(*events, signal=None, stack="", spent=(), phase_seconds=0, **ending):
    return Attempt([Process([Started(10, 1 << 30), *events], stack, signal, spent, phase_seconds)], **ending)
