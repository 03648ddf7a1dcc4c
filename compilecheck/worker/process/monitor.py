"""Runs one task in a child process, watches it and its own children, and answers with the attempt."""

import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import Callable
from typing import NoReturn

from compilecheck.protocol import messages
from compilecheck.protocol.outcomes import Fault
from compilecheck.worker import channel, descendants
from compilecheck.worker.process.watch import Watch
from compilecheck.worker.view import sockets

Work = Callable[[socket.socket, str], None]  # given the controller's socket and a private folder


def attend(link: socket.socket, scratch: str, work: Work) -> None:
    """Serve the one assignment that arrives on `link`. The controller cancels it by hanging up."""
    descendants.adopt_orphans()
    folder = tempfile.mkdtemp(dir=scratch)
    listener = sockets.listen(folder, channel.SOCKET)
    output_in, output_out = os.pipe()
    pid = os.fork()
    if pid == 0:
        listener.close()
        os.close(output_in)
        _child(link, folder, output_out, work)
    os.close(output_out)
    try:
        link.sendall(messages.encode(Watch(pid, folder, link, listener, output_in).run()))
    except ConnectionError:
        pass
    finally:
        descendants.end_descendants()
        shutil.rmtree(folder, ignore_errors=True)


def _child(link: socket.socket, folder: str, output: int, work: Work) -> NoReturn:
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")  # if memory runs out, the kernel should take the trial
        channel.connect(folder)
        work(link, folder)
    except BaseException as error:
        channel.finish(Fault(channel.describe(error)))
    finally:
        os._exit(0)
