"""Progress on standard error: a live line on a terminal, plain lines in a log."""

import re
import threading
import time
from collections import Counter

from rich import progress
from rich.console import Console

from compilecheck.diagnose.progress import Progress
from compilecheck.protocol.attempt import News
from compilecheck.render import phrases
from compilecheck.render.document import inert, printable
from compilecheck.report.model import Trial

_QUIET_SECONDS = 30  # between counts in a log


class Display(Progress):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._live = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=16),
            progress.TextColumn("{task.fields[counts]}", markup=False),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._live.add_task("", total=None, counts="")
        self._counts: Counter[str] = Counter()
        self._lock, self._unfinished_line = threading.Lock(), ""
        self._said, self._said_at = "", time.monotonic()

    def __enter__(self) -> "Display":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._unfinished_line:
            self._console.print(inert(printable(self._unfinished_line)), soft_wrap=True)
        if self._console.is_terminal:
            self._live.stop()

    def step(self, text: str, trials: int | None = None) -> None:
        self._counts.clear()
        self._live.remove_task(self._task)
        self._task = self._live.add_task(printable(text), total=trials, counts="")
        self._log(text)

    def notice(self, text: str) -> None:
        self._console.print(inert(printable(text)), style="yellow", soft_wrap=True)

    def program(self, title: str, source: str) -> None:
        self._console.print(inert(printable(title)), style="bold", soft_wrap=True)
        for number, line in enumerate(source.rstrip("\n").split("\n"), 1):
            self._console.print(inert(printable(f"{number:4}  {line}".rstrip())), soft_wrap=True)

    def agrees(self, question: str) -> bool:
        if not self._console.is_terminal:
            return False
        self._live.stop()
        try:
            with open("/dev/tty") as keyboard:  # standard input may have held the report
                self._console.print(f"{question} [y/N] ", end="")
                return keyboard.readline().strip().lower() in ("y", "yes")
        except OSError:
            return False
        finally:
            self._live.start()

    def found(self, text: str) -> None:
        self._console.print(inert(printable(f"found: {text}")), style="cyan", soft_wrap=True)

    def news(self, news: News) -> None:
        with self._lock:
            *lines, self._unfinished_line = re.split(r"\r\n?|\n", self._unfinished_line + news.printed)
        for line in lines:
            self._console.print(inert(printable(line)), soft_wrap=True)
        if self._counts:  # among many trials, the count of verdicts says more
            return
        state = f"{phrases.count(news.calls, 'compiled call')}, {news.compared:,} compared" if news.calls else "running"
        self._show(f"compiling: {phrases.stage(news.stage)}" if news.stage != "runtime" else state)

    def _show(self, state: str) -> None:
        self._live.update(self._task, counts=state)
        if time.monotonic() - self._said_at > _QUIET_SECONDS:
            self._log(state)

    def trial(self, trial: Trial) -> None:
        self._counts[trial.status] += 1
        self._live.advance(self._task)
        self._show(", ".join(f"{number} {status}" for status, number in self._counts.items()))

    def _log(self, text: str) -> None:
        if not self._console.is_terminal and text != self._said:
            self._console.print(inert(printable(text)), soft_wrap=True)
        self._said, self._said_at = text, time.monotonic()
