"""The one way to ask what happens at a point. It runs trials in parallel, and records every verdict."""

import hashlib
import itertools
import json
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TypeVar

from compilecheck.protocol import messages
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job, RunPlain
from compilecheck.report.ledger import Entry, Ledger
from compilecheck.report.model import Trial
from compilecheck.running import locations, trial_entry
from compilecheck.running.budget import Budget, OutOfBudget
from compilecheck.running.connection import Cancelled
from compilecheck.running.placement import Place
from compilecheck.running.request import Request, Verdict
from compilecheck.running.runner import Runner
from compilecheck.running.timeouts import Timeouts
from compilecheck.running.trial_log import TrialLog
from compilecheck.trial.purpose import Purpose
from compilecheck.trial.steps import Steps
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.culprits import Culprits
from compilecheck.verdicts.judgement import Judgement, inconclusive

# Variables that change what a compile does, and so whether a logged verdict still holds.
_RELEVANT = ("TORCH", "TRITON", "CXX", "OMP_NUM_THREADS", "ATEN_CPU_CAPABILITY", "PYTHONPATH")
_as_json = json.JSONEncoder(default=messages.fields, check_circular=False).encode
_WIDEST_GUESS = 16  # trials at once of which one may make the others needless
_Key = TypeVar("_Key")


class Oracle:
    """A cache and a pool. What a trial does is for `trial.Steps` to say.

    - A question is known by its key, which covers all that its verdict depends on. Each key runs once in a run, unless
      its trial was dropped or ran out of budget.
    - A listed trial is in the trial log before anybody sees its verdict, so a kill loses nothing that was shown.
    - A trial that is cut off leaves no verdict. Its future raises `OutOfBudget`.
    - `_lock` guards the ledger, the budget and the tables of trials, and is never held while a trial runs.

    A new option that can change a verdict must be a field of `Job`. It is then part of the key.
    """

    def __init__(
        self,
        runner: Runner,
        log: TrialLog | None = None,
        logged: dict[str, Entry] | None = None,
        on_trial: Callable[[Trial], None] = lambda trial: None,
    ) -> None:
        self.runner, self.ledger, self.catalogue = runner, Ledger(), Catalogue()
        self.culprits = Culprits()
        self.budget = Budget()
        self._log, self._logged, self._on_trial = log, logged or {}, on_trial
        self._variables = sorted(item for item in os.environ.items() if item[0].startswith(_RELEVANT))
        self._pool = ThreadPoolExecutor(runner.jobs)
        self._lock = threading.RLock()
        self._asked: dict[str, Future[Verdict]] = {}
        self._running: dict[str, tuple[Request, threading.Event]] = {}  # the event cancels the trial
        self._timeouts = Timeouts(lambda request: self._key(request, request.job()))
        self._confirmed: defaultdict[str, set[str]] = defaultdict(set)  # the signatures of each target
        self._unfinished: dict[Future[Verdict], str] = {}
        self._dropped: set[str] = set()  # trials that had a thread when they were dropped, and have not ended yet
        self._closing = threading.Event()

    def ask(self, request: Request) -> Verdict:
        return self.ask_all([request])[0]

    def ask_all(self, requests: Iterable[Request]) -> list[Verdict]:
        """Raises `OutOfBudget` after the verdicts that the budget allowed have been recorded."""
        futures = [self.submit(request) for request in requests]
        for future in reversed(futures):  # the last is done about last, so this thread seldom has to wake
            future.exception()
        return [future.result() for future in futures]

    def ask_affordable(self, requests: Mapping[_Key, Request]) -> dict[_Key, Verdict]:
        """Those of the verdicts that the budget allows."""
        futures = {key: self.submit(request) for key, request in requests.items()}
        return {key: each.result() for key, each in futures.items() if not isinstance(each.exception(), OutOfBudget)}

    def ask_some(self, keys: Iterable[_Key], request_for: Callable[[_Key], Request]) -> dict[_Key, Verdict]:
        """As `ask_affordable`, for only as many of the first keys as can run at once."""
        first = itertools.islice(keys, min(self.runner.jobs, _WIDEST_GUESS))
        return self.ask_affordable({key: request_for(key) for key in first})

    @property
    def width(self) -> int:
        """How many questions cost no more time than one."""
        return self.runner.jobs

    def start(self, requests: Iterable[Request]) -> None:
        """These will be asked later, so they may run in the meantime."""
        for request in requests:
            self.submit(request)

    def expect_fresh(self, request: Request, warming_up: bool = False) -> None:
        """Fresh trials in the request's place will follow, so their interpreters may import torch in the meantime."""
        if not request.limits.need_a_clock:  # the imports would run beside a trial that is being timed
            spare_cores = self.runner.jobs - 1  # while the parent warms up on one
            self.runner.expect_fresh(request.place.spec, min(2, spare_cores) if warming_up else 2)

    def first(self, requests: Iterable[Request | None], wanted: Callable[[Verdict], bool]) -> int | None:
        """The position of the first wanted verdict. Trials run ahead in parallel, and are dropped once useless."""
        remaining = ((position, request) for position, request in enumerate(requests) if request)
        window: deque[tuple[int, Future[Verdict]]] = deque()
        try:
            while True:
                for position, request in itertools.islice(remaining, self.runner.jobs - len(window)):
                    window.append((position, self.submit(request)))
                if not window:
                    return None
                position, future = window[0]
                if wanted(future.result()):
                    return position
                window.popleft()
        finally:
            self._drop([future for _, future in window])

    def submit(self, request: Request) -> Future[Verdict]:
        """Asking the same thing twice in one run costs one trial."""
        job = request.job()
        key = self._key(request, job)
        with self._lock:
            known = self._asked.get(key)
            if known is None or (known.done() and (known.cancelled() or known.exception())):
                known = self._asked[key] = self._pool.submit(self._answer, request, job, key)
                self._unfinished[known] = key
                known.add_done_callback(self._unfinished.pop)
            return known

    def run_plain(self, place: Place, text: str) -> Attempt:
        """A script under plain `python`. It takes its turn like a trial."""
        spec = replace(place.spec, device=None)
        return self._pool.submit(self.runner.run, spec, RunPlain(text), True, self._closing).result()

    def close(self) -> None:
        self._closing.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._drop(list(self._unfinished))
        self._pool.shutdown()

    def _drop(self, futures: list[Future[Verdict]]) -> None:
        with self._lock:
            running = [future for future in futures if not future.cancel()]
            keys = {key for future in running if (key := self._unfinished.get(future))}
            self._dropped |= keys
            for key in keys & self._running.keys():
                self._running[key][1].set()
        wait(running)
        with self._lock:
            self._dropped -= keys

    def _key(self, request: Request, job: Job) -> str:
        work = [value for name, value in vars(job).items() if name not in ("cwd", "memory_limit")]
        # Another interpreter may hold a patched torch of the same version.
        around = [request.target.digest, self._variables, request.place.environment.id, request.place.spec.python]
        purpose = request.purpose
        how = [purpose is Purpose.FRESH, purpose.confirms_known, purpose.keeps_attempt, purpose.is_listed]
        return hashlib.sha256(_as_json([work, around, how]).encode()).hexdigest()[:24]

    def _answer(self, request: Request, job: Job, key: str) -> Verdict:
        attempt, purpose = Attempt(), request.purpose
        # What the user's caches held may have changed since a trial was logged.
        if (entry := self._logged.get(key)) and not (purpose.keeps_attempt or job.warm_caches):
            entry.trial.resumed = True
        else:
            judgement = self._run(request, job, key)
            entry = trial_entry.entry_for(request, key, judgement, self.catalogue)
            locations.add(entry, request, judgement, self.catalogue)
            attempt = judgement.attempt if purpose.keeps_attempt else attempt
        if self._log and purpose.is_listed:
            self._log.add(entry)
        with self._lock:
            if purpose.is_listed:
                self.ledger.add(entry)
            if entry.trial.kind == "timeout":
                self._timeouts.add(request)
                for other, cancel in self._running.values():
                    if self._timeouts.smaller_than(other) is not None:
                        cancel.set()
            self._on_trial(entry.trial)
        failure = entry.failure and (self.ledger.same_as(entry) or entry.failure)
        return Verdict(request, entry.trial, failure, attempt)

    def _run(self, request: Request, job: Job, key: str) -> Judgement:
        cancel = threading.Event()
        with self._lock:
            if key in self._dropped:
                raise OutOfBudget
            remaining = self.budget.take_trial()
            self._running[key] = request, cancel
            # Another target's bug may have the same signature, so each confirms and locates its own.
            confirmed = self._confirmed[request.target.name]
            if request.chased.stand_in:  # it only repeats the failure of the program that it was made from
                confirmed.update(*self._confirmed.values())
        alarm = None if remaining is None else threading.Timer(remaining, cancel.set)
        if alarm:
            alarm.start()

        def run(job: Job) -> Attempt:
            if self._timeouts.smaller_than(request) is not None:
                raise Cancelled
            return self.runner.run(request.place.spec, job, request.purpose is Purpose.FRESH, cancel)

        try:
            culprits = self.culprits if request.variation is None else None
            return Steps(run, request.purpose, confirmed, culprits).conclude(job)
        except Cancelled:
            if (smaller := self._timeouts.smaller_than(request)) is None:
                raise OutOfBudget from None
            reason = f"not waited for: {request.size}={smaller} timed out already"
            return replace(inconclusive(reason, transient=True), attempts=0)
        finally:
            if alarm:
                alarm.cancel()
            with self._lock:
                del self._running[key]
