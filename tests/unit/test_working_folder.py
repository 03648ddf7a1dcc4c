"""On a machine that cannot give trials a private folder, they run one at a time and stop at the first harm."""

from pathlib import Path

import pytest
from made_up import PASSES, crashes

from compilecheck import folders
from compilecheck.running.file_changes import Listing


@pytest.fixture(autouse=True)
def files():
    Path("s.py").write_text("n = 1\n")
    Path("ckpt.pt").write_text("real")


def writing(name, events):
    def run(job):
        with open(name, "a") as file:
            file.write("x")
        return events

    return run


def test_a_sweep_says_so_first_and_stops_when_an_existing_file_changes(cli, workers):
    workers(writing("ckpt.pt", PASSES), no_private_folders="Operation not permitted")
    run = cli("sweep", "s.py", "-p", "n=2,3,4", "--jobs", "2")
    assert (
        run.code == 3
        and "cannot keep a trial's writes out" in run.err
        and "changed these existing files: ckpt.pt" in run.text
    )
    assert Path("ckpt.pt").read_text() == "realx"
    assert cli("sweep", "s.py", "-p", "n=2,3,4", "--in-place").code == 0


def test_a_file_that_the_trials_made_themselves_stops_nothing(cli, workers):
    workers(writing("scratch.pt", PASSES), no_private_folders="Operation not permitted")
    assert cli("sweep", "s.py", "-p", "n=2,3,4").code == 0


def test_our_own_output_is_not_the_programs_doing():
    (lock := Path(".other-run.json.lock")).touch()
    before = Listing([str(Path.cwd())])
    lock.unlink()
    folders.write_atomically(Path("s.py"), "reduced")
    Path("ckpt.pt").unlink()
    Path("runs/1").mkdir(parents=True)
    assert before.since() == ([str(Path.cwd() / "ckpt.pt")], [str(Path.cwd() / "runs")])


def test_a_failure_stands_although_its_rerun_would_do_harm(cli, workers):
    workers(writing("ckpt.pt", crashes()), no_private_folders="Operation not permitted")
    run = cli("check", "s.py")
    assert run.code == 1 and "seen once" in run.text and Path("ckpt.pt").read_text() == "realx"
