"""Records which way the compiler's `if` statements go."""

import ast
import contextlib
import hashlib
import json
import pkgutil
import sys
import types
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from compilecheck.protocol.probes import Branch, BranchesTaken
from compilecheck.worker import channel
from compilecheck.worker.hooks.branch_values import ROOT, names_in, values_of

_WATCHED = (f"{ROOT}torch/_inductor/", f"{ROOT}torch/_decomp/")
# Hot plumbing and symbolic arithmetic, which make no decision about the program.
_IGNORED = ("pattern_matcher", "virtualized", "codecache", "cpp_builder", "serialized_patterns", "sizevars")
# Only these are traced: Dynamo and the rest of AOTAutograd would just be slowed down.
_ENTRIES = {
    "lowering": ["torch._inductor.graph.GraphLowering.run"],
    "all": [
        "torch.fx.experimental.proxy_tensor.maybe_handle_decomp",
        "torch._inductor.compile_fx._recursive_joint_graph_passes",
        "torch._inductor.compile_fx.fx_codegen_and_compile",
    ],
}
_MOST_PER_SITE = 400
Site = tuple[int, int, int, str, list[str]]  # last line of the test, first and last of the body, the test, its names


class BranchTracer:
    """While entered, notes each `if` in Inductor and the decompositions: where, which way, on what values."""

    def __init__(self, cache: str, reach: str) -> None:
        self._entries = {name: pkgutil.resolve_name(name) for name in _ENTRIES[reach]}
        self._cache = Path(cache, "branches")
        self._cache.mkdir(exist_ok=True)
        self._files: dict[str, dict[int, Site]] = {}
        self._tracers: dict[types.CodeType, dict[int, Any]] = {}
        self._met: Counter[tuple[str, int]] = Counter()
        self._unsent: list[Branch] = []
        self._hooks = contextlib.ExitStack()

    def __enter__(self) -> None:
        for name, entry in self._entries.items():
            self._hooks.enter_context(mock.patch(name, self._tracing(entry)))

    def __exit__(self, *_: Any) -> None:
        self._hooks.close()

    def _tracing(self, entry: Callable[..., Any]) -> Callable[..., Any]:
        def traced(*args: Any, **kwargs: Any) -> Any:
            outer = sys.gettrace()
            sys.settrace(self._on_call)
            try:
                return entry(*args, **kwargs)
            finally:
                sys.settrace(outer)
                channel.send(BranchesTaken(self._unsent))  # now: running the kernel may end the process
                self._unsent = []

        return traced

    def _sites_of(self, path: str) -> dict[int, Site]:
        if path not in self._files:
            source = Path(path).read_bytes()
            saved = self._cache / hashlib.sha256(source + Path(__file__).read_bytes()).hexdigest()[:24]
            try:
                table = json.loads(saved.read_text())
            except (OSError, ValueError):
                table = {
                    node.lineno: (
                        node.test.end_lineno,
                        node.body[0].lineno,
                        node.body[-1].end_lineno,
                        ast.unparse(node.test),
                        names_in(node.test),
                    )
                    for node in ast.walk(ast.parse(source))
                    if isinstance(node, ast.If) and node.body[0].lineno > (node.test.end_lineno or 0)
                }
                with contextlib.suppress(OSError):
                    saved.write_text(json.dumps(table))
            self._files[path] = {int(line): site for line, site in table.items()}
        return self._files[path]

    def _on_call(self, frame: types.FrameType, _event: str, _arg: Any) -> Any:
        code = frame.f_code
        sites = self._tracers.get(code)
        if sites is None:
            sites = self._tracers[code] = self._sites_in(code)
        return self._follower(code.co_filename[len(ROOT) :], sites) if sites else None

    def _sites_in(self, code: types.CodeType) -> dict[int, Any]:
        """Every line of each test, since a test that spans lines does not start on its first."""
        path = code.co_filename
        if (
            not path.startswith(_WATCHED)
            or any(f"/{part}" in path[len(ROOT) :] for part in _IGNORED)
            or code.co_name[0] == "<"
        ):
            return {}
        lines = {line for _, _, line in code.co_lines()}
        return {
            line: (first, *site)
            for first, site in self._sites_of(path).items()
            for line in range(first, site[0] + 1)
            if line in lines
        }

    def _follower(self, file: str, sites: dict[int, Any]) -> Any:
        pending: Any = None

        def follow(frame: types.FrameType, event: str, _arg: Any) -> Any:
            nonlocal pending
            line = frame.f_lineno
            if pending:
                (first, last, body_first, body_last, test, _), values = pending
                if event == "line" and first <= line <= last:
                    return follow
                pending = None
                if event != "exception":
                    self._met[file, first] += 1
                    self._unsent.append(Branch(file, first, test, body_first <= line <= body_last, values))
            if event == "line" and line in sites and self._met[file, sites[line][0]] < _MOST_PER_SITE:
                pending = sites[line], values_of(sites[line][-1], frame)
            return follow

        return follow
