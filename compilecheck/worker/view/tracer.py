"""The process that follows every thread of one trial. If it dies, the kernel kills them all."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import sys
import threading
import traceback
from collections import deque
from typing import NoReturn

from compilecheck.worker.view import filters, sockets
from compilecheck.worker.view.calls import Calls
from compilecheck.worker.view.files import Files, Refused
from compilecheck.worker.view.layout import JOINING, Layout, record_refusal
from compilecheck.worker.view.thread import (
    AGAIN,
    CONTINUE,
    INTERRUPT,
    LISTEN,
    SEIZE,
    TO_NEXT_CALL,
    CannotTrace,
    Gone,
    Thread,
)

_FORK, _VFORK, _CLONE, _EXEC, _FILTER, _PAUSE = 1, 2, 3, 4, 7, 128  # why a thread has stopped
_MARK_CALLS, _KILL_ON_EXIT = 1, 1 << 20
_OPTIONS = _MARK_CALLS | _KILL_ON_EXIT | sum(1 << event for event in (_FORK, _VFORK, _CLONE, _EXEC, _FILTER))
_AT_CALL = signal.SIGTRAP | 0x80
_THREADS_TOO = 0x40000000
_TICK = 0.1


def serve(listener: socket.socket) -> NoReturn:
    """Forks a tracer for each trial that asks. This process has no torch, so that takes a millisecond."""
    filters.for_reads()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as link:
            if os.fork() == 0:
                try:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _trace(link)
                finally:
                    os._exit(0)


def _trace(link: socket.socket) -> None:
    layout = Layout.load(sockets.receive(link))
    try:
        Tracer(layout).run(link)
    except ChildProcessError:
        pass  # every thread has ended
    except Exception:
        record_refusal(
            layout.trial, f"a fault in compilecheck ended the trial. Please report it:\n{traceback.format_exc()}"
        )
    _leave(layout)


def _leave(layout: Layout) -> NoReturn:
    shutil.rmtree(layout.memory_store, ignore_errors=True)
    os._exit(0)


class Tracer:
    """Attends to one stopped thread at a time, so the view's tables need no lock.

    Writes always stop. Reads stop once the view differs from the real files: each thread is then interrupted, and gets
    the filter for reads in place of its next call. So no thread can read past a private write.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._files = Files(layout)
        self._calls = Calls(self._files, lambda refusal: record_refusal(layout.trial, str(refusal)))
        self._threads: dict[int, Thread] = {}
        self._reads_matter = False
        self._joining: deque[socket.socket] = deque()

    def run(self, first: socket.socket) -> None:
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # it keeps one open for each thread
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        sys.setrecursionlimit(10_000)  # two frames for each part of a path
        threading.Thread(target=self._watch_outside, args=[sockets.listen(self._layout.trial, JOINING)]).start()
        self._admit(first)
        while True:
            tid, status = os.waitpid(-1, _THREADS_TOO)
            if not os.WIFSTOPPED(status):
                self._forget(tid)
                while self._joining:
                    self._admit(self._joining.popleft())
                continue
            try:
                self._attend(self._thread(tid), status >> 16, os.WSTOPSIG(status))
            except Gone:
                continue

    def _watch_outside(self, listener: socket.socket) -> None:
        listener.settimeout(_TICK)
        while os.path.isdir(self._layout.trial):
            with contextlib.suppress(TimeoutError):
                self._joining.append(listener.accept()[0])
                if os.fork() == 0:  # only the thread that waits may trace, and the end of a child wakes it
                    os._exit(0)
        _leave(self._layout)  # the trial is over, but the monitor cannot end what has joined from outside

    def _admit(self, link: socket.socket) -> None:
        with link, contextlib.suppress(ConnectionError):
            sockets.send(link, os.getpid())
            thread = Thread(sockets.receive(link))
            try:
                thread.request(SEIZE, 0, _OPTIONS)
                self._threads[thread.tid] = thread
                if self._reads_matter:
                    thread.request(INTERRUPT)
            except (CannotTrace, Gone) as error:
                sockets.send(link, f"ptrace: {error}")
            else:
                sockets.send(link, None)

    def _thread(self, tid: int) -> Thread:
        if tid not in self._threads:
            self._threads[tid] = Thread(tid)
        return self._threads[tid]

    def _forget(self, tid: int) -> None:
        if thread := self._threads.pop(tid, None):
            thread.close()

    def _attend(self, thread: Thread, event: int, number: int) -> None:
        passed_on = 0
        if event == _FILTER:
            self._before_call(thread)
        elif number == _AT_CALL:
            self._around_call(thread)
        elif event in (_FORK, _VFORK, _CLONE):
            self._thread(thread.related_thread()).reads_stop |= thread.reads_stop
        elif event == _EXEC:
            thread = self._after_exec(thread)
        elif event == _PAUSE and number != signal.SIGTRAP:  # it is to stay stopped until it gets SIGCONT
            thread.request(LISTEN)
            return
        elif not event:
            passed_on = number
        thread.request(TO_NEXT_CALL if thread.on_return or self._lacks_filter(thread) else CONTINUE, 0, passed_on)

    def _lacks_filter(self, thread: Thread) -> bool:
        return self._reads_matter and not thread.reads_stop

    def _before_call(self, thread: Thread) -> None:
        if self._lacks_filter(thread) and self._add_filter(thread):
            return
        self._calls.handle(thread, thread.begin_call())
        if not self._reads_matter and self._files.differ:
            self._reads_matter = True
            for other in list(self._threads.values()):
                if other is not thread:
                    with contextlib.suppress(Gone):
                        other.request(INTERRUPT)

    def _around_call(self, thread: Thread) -> None:
        if not thread.is_entering():
            if thread.on_return:
                thread.end_call()
        elif not thread.on_return and self._lacks_filter(thread):
            self._add_filter(thread)

    def _add_filter(self, thread: Thread) -> bool:
        """Has the thread install the filter for reads in place of its next call, and then make that call."""

        def installed(result: int) -> int:
            if result < 0:
                raise CannotTrace(f"seccomp: {os.strerror(-result)}")
            thread.reads_stop = True
            return AGAIN

        thread.begin_call()
        steps = filters.for_reads()
        try:
            header = thread.push(filters.header(steps, thread.push(steps)))
        except (OSError, Refused):
            return False  # it is being killed, or has no room on its stack until the next call
        thread.call_instead("seccomp", filters.SET_FILTER, filters.flags(), header)
        thread.after_call(installed)
        return True

    def _after_exec(self, leader: Thread) -> Thread:
        """Whichever thread called exec now has the id of the process, and new memory."""
        caller = self._thread(leader.related_thread())
        self._forget(caller.tid)
        self._forget(leader.tid)
        thread = self._thread(leader.tid)
        thread.reads_stop = caller.reads_stop
        return thread
