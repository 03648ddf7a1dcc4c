"""Observes a process that the program started, from now until it exits."""

import atexit

from compilecheck.protocol.jobs import Assignment, Job
from compilecheck.protocol.outcomes import Fault
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches
from compilecheck.worker.process import warm_up


def join(assignment: Assignment, folder: str) -> None:
    assert isinstance(assignment.task, Job)
    channel.connect(folder)
    try:
        device = warm_up.set_up(assignment.task.device, assignment.toolchain)
        from compilecheck.worker import trial  # it imports Dynamo, which must already see a profile's card

        trial.observe(Patches(), assignment.task, assignment, device, folder)
    except Exception as error:  # in the program's hands it would pass for the compiler's
        channel.finish(Fault(channel.describe(error)))
    atexit.register(device.leave)
