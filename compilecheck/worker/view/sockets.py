"""Sockets in a folder, however long its path is, and the short exchanges by which a process meets its tracer."""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def _address(folder: str, name: str) -> Iterator[str]:
    fd = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}/{name}"
    finally:
        os.close(fd)


def listen(folder: str, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _address(folder, name) as address:
        listener.bind(address)
    listener.listen(1024)
    return listener


def connect(folder: str, name: str) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(None)
    with _address(folder, name) as address:
        link.connect(address)
    return link


def send(link: socket.socket, value: object) -> None:
    link.sendall(json.dumps(value).encode() + b"\n")


def receive(link: socket.socket) -> Any:
    """The two sides take turns, so nothing follows the line."""
    with link.makefile("rb") as lines:
        if line := lines.readline():
            return json.loads(line)
    raise ConnectionError("the tracer is gone")
