"""Remembers at which size a series of trials timed out, so that no larger one is waited for."""

from collections.abc import Callable

from compilecheck.running.request import Request


class Timeouts:
    def __init__(self, key_of: Callable[[Request], str]) -> None:
        self._key_of = key_of
        self._smallest: dict[str, int] = {}  # for each series

    def add(self, request: Request) -> None:
        if series := self._series(request):
            key, size = series
            self._smallest[key] = min(size, self._smallest.get(key, size))

    def smaller_than(self, request: Request) -> int | None:
        """The smaller size that has timed out already, if there is one."""
        if not self._smallest or not (series := self._series(request)):
            return None
        key, size = series
        smallest = self._smallest.get(key, size)
        return smallest if smallest < size else None

    def _series(self, request: Request) -> tuple[str, int] | None:
        """What the request shares with those that differ only in size, and its own size."""
        if request.size is None or not isinstance(size := request.params.get(request.size), int):
            return None
        return self._key_of(request.at(**{request.size: None})), size
