"""Both sides of the socket read the same typed messages, and nothing else."""

from dataclasses import replace

import pytest
from made_up import JOB

from compilecheck.protocol import messages
from compilecheck.protocol.devices import GpuProfile
from compilecheck.protocol.events import Activity, Event, Tally
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import Fault, Finished
from compilecheck.protocol.probes import Branch, ForceBranch
from compilecheck.worker.patches import Patches
from compilecheck.worker.process.recorder import ProcessRecorder


def test_a_job_survives_the_trip():
    job = replace(
        JOB, device=GpuProfile({"major": 9}), probes=[ForceBranch(Branch("f.py", 1, "n > 8", True, {"n": 9}))]
    )
    arrived = messages.decode(messages.encode(job), Job)
    assert (arrived.device, arrived.probes, arrived.program.source.path) == (job.device, job.probes, "s.py")


@pytest.mark.parametrize(
    "line",
    [b'{"$message": "Surprise"}', b'{"$message": "Tally", "cals": 1}', b'{"calls": 1}', b'{"$message": "Cpu"}', b"{"],
)
def test_an_unknown_event_is_a_fault_that_no_later_one_hides(line):
    with pytest.raises(messages.ProtocolError):
        messages.decode(line, Event)
    recorder = ProcessRecorder()
    recorder.feed(line + b"\n" + messages.encode(Finished()))
    assert isinstance(recorder.outcome, Fault)


def test_a_long_run_is_recorded_in_bounded_memory_with_its_time_by_stage():
    recorder = ProcessRecorder()
    for call in range(100):
        steps = [Activity("compiled", since=10 * call), Activity("compiled", "dynamo", since=10 * call + 1)]
        data = b"".join(map(messages.encode, [*steps, Activity(since=10 * call + 4), Tally(calls=call + 1)]))
        recorder.feed(data[:7])
        recorder.feed(data[7:])
    process = recorder.close(".", now=1000)
    assert len(process.events) == 2 and process.tally.calls == 100 and process.phase_seconds == 6
    assert {each.stage: each.seconds for each in process.spent} == {"runtime": 100, "dynamo": 300}


def test_patches_are_undone():
    class Base:
        inherited = 1

    class Owner(Base):
        own = staticmethod(abs)

    before, seen = dict(vars(Owner)), []
    with Patches() as patches:
        patches.set(Owner, "inherited", 2)
        patches.add(Owner, "new", 3)
        patches.before(Owner, "own", seen.append)
        assert (Owner.inherited, Owner.new, Owner.own(-4), seen) == (2, 3, 4, [-4])
        with pytest.raises(AttributeError):
            patches.set(Owner, "renamed_in_this_torch", 0)
    assert dict(vars(Owner)) == before
