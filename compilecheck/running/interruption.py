"""Remembers how this run was told to stop, so that a program that writes for real can be told in the same way."""

import signal
from typing import NoReturn

passed_on = signal.SIGINT


def on_sigterm(*_: object) -> NoReturn:
    global passed_on
    passed_on = signal.SIGTERM
    raise KeyboardInterrupt
