"""Runs a command in a private view, with no worker around it: launch.py [--FLAG]... [REAL_FOLDER]... -- COMMAND...

It prints why a write was refused, if one was.
"""

import os
import shutil
import signal
import sys
import tempfile

from compilecheck.worker.view import entering, landlock, layout, sockets, tracer

split = sys.argv.index("--")
options, command = sys.argv[1:split], sys.argv[split + 1 :]
if "--no-landlock" in options:
    landlock.allow_writes_only_in = lambda *folders: None
if "--blind-tracer" in options:
    tracer.Files.is_real = lambda files, path: True

with tempfile.TemporaryDirectory(prefix="compilecheck-") as worker:
    trial = tempfile.mkdtemp(dir=worker)
    with sockets.listen(worker, layout.TRACERS) as listener:
        if (tracers := os.fork()) == 0:
            tracer.serve(listener)
    if (program := os.fork()) == 0:
        entering.start(layout.Layout.create(trial, [], [each for each in options if not each.startswith("--")]))
        os.execvpe(command[0], command, os.environ | {"TMPDIR": trial})
    status = os.waitpid(program, 0)[1]
    os.kill(tracers, signal.SIGKILL)
    shutil.rmtree(layout.memory_stores_of(worker), ignore_errors=True)
    if refusal := layout.refusal(trial):
        print(refusal)
sys.exit(os.waitstatus_to_exitcode(status))
