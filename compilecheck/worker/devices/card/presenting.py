"""Puts the card in place, for as long as the process lives."""

import ctypes
from pathlib import Path
from typing import Any

import torch

from compilecheck.protocol.devices import Card
from compilecheck.worker.devices.card import answers, backend, collectives, graphs, operators, streams
from compilecheck.worker.patches import Patches

_CUDNN_OF_CPU_BUILDS = 92000


def install(patches: Patches, card: Card, toolchain: Path) -> Any:
    """Must run before Dynamo is imported. Gives the native library."""
    native = backend.load(toolchain)
    cudnn = torch._C._cudnn.getCompileVersion() if hasattr(torch._C, "_cudnn") else None
    version = cudnn[0] * 10000 + cudnn[1] * 100 + cudnn[2] if cudnn else _CUDNN_OF_CPU_BUILDS
    native.card_start(card["major"], card["minor"], ctypes.c_long(version))
    operators.install(patches, native)
    cards = answers.Cards(native)
    answers.install(patches, native, card, cards)
    streams.install(patches)
    graphs.install(patches, native)
    collectives.install(patches, cards)
    return native
