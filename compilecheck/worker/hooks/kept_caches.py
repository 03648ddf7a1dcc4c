"""Keeps a trial's compiler caches for a second start, and reports how each look-up in them went."""

import contextlib
import os
import re
import shutil
from typing import Any
from unittest import mock

from compilecheck.protocol.caches import KeepCaches, LookedUp
from compilecheck.worker import channel
from compilecheck.worker.hooks import private_caches
from compilecheck.worker.hooks.graph_runs import function_of
from compilecheck.worker.patches import Patches

_EVENT = re.compile(r"(autograd|fx_graph)_cache_(hit|miss|bypass|disabled)")
_CACHES = {"autograd": "AOTAutograd", "fx_graph": "Inductor"}
_PART = re.compile(r"\[(\w+)\] (.+?): ")


def install(patches: Patches, wanted: KeepCaches) -> None:
    if not os.path.isdir(wanted.folder):  # it is another machine's
        return
    if not wanted.only_copies:
        private_caches.share(patches, wanted.folder)
        patches.enter_context(mock.patch.dict(os.environ, TRITON_CACHE_DIR=f"{wanted.folder}/triton"))
    with contextlib.suppress(AttributeError, ImportError):  # no verdict depends on these
        _report_look_ups(patches)
        if wanted.only_copies:
            _copy_new_graphs(patches, wanted.folder)


def _copy_new_graphs(patches: Patches, folder: str) -> None:
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor import config
    from torch._inductor.codecache import FxGraphCache
    from torch._inductor.runtime.runtime_utils import cache_dir

    def copying(cache: Any) -> Any:
        write = cache._write_to_local_cache

        def write_and_copy(key: str, *args: Any, **kwargs: Any) -> None:
            write(key, *args, **kwargs)
            if config.cpp_wrapper:  # it finds its GPU kernels by their paths in this trial's folder
                return
            entry = cache._get_tmp_dir_for_key(key)
            with contextlib.suppress(OSError):
                shutil.copytree(entry, os.path.join(folder, os.path.relpath(entry, cache_dir())), dirs_exist_ok=True)

        return staticmethod(write_and_copy)

    for cache in (AOTAutogradCache, FxGraphCache):
        patches.set(cache, "_write_to_local_cache", copying(cache))


def _report_look_ups(patches: Patches) -> None:
    from torch._dynamo import symbolic_convert
    from torch._dynamo.utils import ChromiumEventLogger
    from torch._guards import CompileContext

    functions: dict[str, str] = {}  # a backward graph is compiled after Dynamo has left its function

    def report(_logger: Any, event_name: str, time_ns: int, metadata: Any = None, *_: Any, **__: Any) -> None:
        if not (event := _EVENT.fullmatch(event_name)):
            return
        graph, said = str(CompileContext.current_compile_id()), metadata or {}
        if translator := getattr(symbolic_convert.tls, "current_tx", None):
            functions[graph] = function_of(translator.output)
        parts = {found[2]: found[1] for found in map(_PART.match, said.get("components") or ()) if found}
        function, reason = functions.get(graph, "a graph"), said.get("cache_bypass_reason")
        channel.send(LookedUp(graph, function, _CACHES[event[1]], event[2], said.get("key"), reason, parts))

    patches.before(ChromiumEventLogger, "log_instant_event", report)
