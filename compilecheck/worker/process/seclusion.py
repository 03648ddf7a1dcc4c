"""Keeps a task from leaving traces: in the user's files, and in their experiment trackers."""

import os
from pathlib import Path

from compilecheck.protocol.jobs import Assignment, RunPlain, Writes
from compilecheck.protocol.outcomes import Finished
from compilecheck.worker import channel
from compilecheck.worker.process import real_folders, seal
from compilecheck.worker.view import entering, outsiders
from compilecheck.worker.view.layout import Layout, record_refusal

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",  # in transformers. MLflow itself has no such switch
}


def enter(assignment: Assignment, folder: str) -> None:
    """Ends this process, unless it is now as secluded as the task asks."""
    if seal.is_closed():
        os.mkdir(empty := f"{folder}/work")
        os.chdir(empty)
    _keep_writes_private(assignment, folder)
    if seal.is_closed():
        seal.tighten()


def _keep_writes_private(assignment: Assignment, folder: str) -> None:
    # A reproducer may be what is left of the user's source. If that could not run privately, it ran with --in-place.
    writes = Writes(private=True) if isinstance(assignment.task, RunPlain) else assignment.task.writes
    if not writes.private:
        return
    try:
        layout = Layout.create(folder, real_folders.ours(assignment), real_folders.kept(writes))
        variables = outsiders.variables(layout.trial, Path(assignment.toolchain))
        entering.start(layout)
    except OSError as error:
        if writes.harmless:
            return
        record_refusal(
            folder,
            f"the program was not run, because this machine cannot keep its writes private ({error}). "
            "To let it write for real, add --in-place",
        )
        channel.finish(Finished())
    os.environ.update(variables)
    for name, value in _TRACKERS_OFF.items():
        os.environ.setdefault(name, value)
