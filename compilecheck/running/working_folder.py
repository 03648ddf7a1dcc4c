"""Passes each job on as it is: the worker keeps its writes private. It goes once the oracle no longer asks for it."""

import contextlib

from compilecheck.errors import NoVerdict
from compilecheck.protocol.jobs import Job
from compilecheck.running.request import Request


class FilesChanged(NoVerdict):
    pass


class WorkingFolder:
    def guarding(self, request: Request, job: Job, first: bool) -> contextlib.AbstractContextManager[Job]:
        return contextlib.nullcontext(job)
