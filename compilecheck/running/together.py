"""Runs one program under several torch builds at once, and lets them repeat each kind of call in turns."""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from compilecheck.protocol import messages
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.timing import BLOCK_SECONDS, FEWEST_ROUNDS
from compilecheck.protocol.turns import SOCKET, CallKind, GoOn, Ready, TakeTurns, Took, Turn
from compilecheck.running.budget import Budget, OutOfBudget
from compilecheck.running.connection import Cancelled
from compilecheck.running.request import Request
from compilecheck.running.runner import Runner

_SECONDS = (1, 2, 4, 8, 16)  # of rounds: after each of these, they go on only if the answer is still open
_MOST_ROUNDS = 1000

Rounds = Sequence[float]  # seconds for one call, in each round


@dataclass
class Side:
    """What one build's run has given."""

    calls: dict[CallKind, Ready] = field(default_factory=dict)
    rounds: dict[CallKind, Rounds] = field(default_factory=dict)  # for the calls that the first build makes too
    attempt: Attempt = Attempt()


def run(
    runner: Runner, budget: Budget, requests: Sequence[Request], is_settled: Callable[[Rounds, Rounds], bool]
) -> list[Side]:
    """Each request has a `TakeTurns` probe. `is_settled` gets the rounds of the first build, and of another."""
    jobs = [_job(request, len(requests)) for request in requests]
    cancel, remaining = threading.Event(), budget.take_trial()
    with ThreadPoolExecutor(len(jobs)) as pool, contextlib.ExitStack() as stack:
        stack.callback(cancel.set)
        if remaining is not None:
            (alarm := threading.Timer(remaining, cancel.set)).start()
            stack.callback(alarm.cancel)
        players = []
        for request, job in zip(requests, jobs):
            listener = stack.enter_context(_listening(job))
            players.append(_Player(listener, pool.submit(runner.run, request.place.spec, job, False, cancel)))
            stack.callback(players[-1].hang_up)
        while waiting := [player for player in players if player.comes_to_a_call()]:
            if len(same := [player for player in waiting if player.kind == players[0].kind]) > 1:
                _time_in_turns(same, is_settled)
            for player in waiting:
                player.go_on()
        try:
            return [replace(player.side, attempt=player.attempt.result()) for player in players]
        except Cancelled:
            raise OutOfBudget from None


def _job(request: Request, builds: int) -> Job:
    """Each waits for the others, so it needs their time too."""
    job = replace(request.job(), role="watched", guard_zones=False, limits=Limits(), calls=None, warm_caches=())
    return replace(job, timeout=job.timeout * builds, is_quiet=True)


@contextlib.contextmanager
def _listening(job: Job) -> Iterator[socket.socket]:
    folder = os.open(next(probe.folder for probe in job.probes if isinstance(probe, TakeTurns)), os.O_PATH)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"/proc/self/fd/{folder}/{SOCKET}")  # the folder's own path may be too long for a socket
        stack.callback(os.unlink, SOCKET, dir_fd=folder)
        listener.listen()
        yield listener


class _Player:
    """The first of the program's processes to make a compiled call. One that has died answers None."""

    def __init__(self, listener: socket.socket, attempt: Future[Attempt]) -> None:
        self.side, self.attempt, self._listener = Side(), attempt, listener
        self.kind: CallKind | None = None  # of the call at which it waits
        self._link: socket.socket | None = None

    def comes_to_a_call(self) -> bool:
        while not self._link and not self.attempt.done():
            if select.select([self._listener], [], [], 0.1)[0]:
                self._link = self._listener.accept()[0]
                self._listener.close()
        ready = self._hear(Ready)
        self.kind = ready.kind if ready else None
        if ready:
            self.side.calls.setdefault(ready.kind, ready)
        return bool(ready)

    def take_turn(self, calls: int) -> float | None:
        self._say(Turn(calls))
        with contextlib.suppress(messages.ProtocolError):
            return took.seconds if (took := self._hear(Took)) else None
        self.hang_up()  # repeating raised, and it has gone on to another call
        return None

    def go_on(self) -> None:
        self._say(GoOn())

    def hang_up(self) -> None:
        if self._link:
            self._link.close()

    def _say(self, message: messages.Message) -> None:
        if self._link:
            with contextlib.suppress(OSError):
                self._link.sendall(messages.encode(message))

    def _hear(self, kind: type[messages.M]) -> messages.M | None:
        if self._link and self._link.fileno() >= 0:
            with contextlib.suppress(OSError), self._link.makefile("rb") as lines:
                if (line := lines.readline()).endswith(b"\n"):
                    return messages.decode(line, kind)
        return None


def _time_in_turns(players: list[_Player], is_settled: Callable[[Rounds, Rounds], bool]) -> None:
    calls = max(1, round(BLOCK_SECONDS / min(players[0].take_turn(1) or 1 for _ in range(3))))
    rounds: list[list[float]] = [[] for _ in players]
    started = time.monotonic()
    for limit in _SECONDS:
        while (done := len(rounds[0])) < FEWEST_ROUNDS or (done < _MOST_ROUNDS and time.monotonic() - started < limit):
            for position in _order(done, len(players)):
                if (seconds := players[position].take_turn(calls)) is None:
                    return
                rounds[position].append(seconds)
        if all(is_settled(rounds[0], other) for other in rounds[1:]):
            break
    for player, own in zip(players, rounds):
        assert player.kind
        player.side.rounds.setdefault(player.kind, own)


def _order(round_number: int, count: int) -> list[int]:
    """No build always comes first, or always follows the same other one."""
    order = [(round_number + position) % count for position in range(count)]
    return order[::-1] if round_number // count % 2 else order
