"""A shared header is built once, and again only if it is damaged."""

import sys
import types
from pathlib import Path

from compilecheck.worker.hooks import shared_toolchain
from compilecheck.worker.patches import Patches


def test_a_header_is_reused_until_it_is_damaged(monkeypatch):
    codecache, builds = types.SimpleNamespace(_HEADER_DIR="", _HEADER_LOCK_DIR=""), []

    def precompile(header, command_line):  # as torch's does, it trusts any file that it finds
        built = Path(codecache._HEADER_DIR, "prefix.h.gch")
        Path(codecache._HEADER_LOCK_DIR).mkdir(parents=True, exist_ok=True)
        if not built.exists():
            builds.append(built.write_text("whole"))
        return built

    precompile.cache_clear = lambda: None
    codecache._precompile_header = precompile
    monkeypatch.setitem(sys.modules, "torch._inductor", types.SimpleNamespace(codecache=codecache))
    shared_toolchain._share_headers(Patches(), Path("headers"))
    header = [codecache._precompile_header("prefix.h", "g++") for _ in range(2)][0]
    assert len(builds) == 1
    header.write_text("who")
    assert codecache._precompile_header("prefix.h", "g++").read_text() == "whole" and len(builds) == 2
