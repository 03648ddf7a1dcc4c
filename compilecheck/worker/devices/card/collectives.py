"""NCCL, over gloo. The card's operators hand a collective CPU tensors, so a group needs gloo for both devices."""

import functools
import inspect
from typing import Any

import torch

from compilecheck.worker.devices.card.answers import Cards
from compilecheck.worker.patches import Patches


def install(patches: Patches, cards: Cards) -> None:
    if not torch.distributed.is_available():
        return
    c10d = torch.distributed.distributed_c10d
    make_group = c10d._new_process_group_helper
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def over_gloo(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        cards.include(call.arguments["group_size"] - 1)  # for ranks that no launcher has announced
        asked = call.arguments["backend"]
        if "nccl" not in asked and asked != c10d.Backend.UNDEFINED:
            return make_group(*args, **kwargs)
        call.arguments.update(backend=c10d.Backend(c10d.Backend.GLOO), backend_options=None, device_id=None)
        group, store = make_group(*call.args, **call.kwargs)
        if group in c10d._world.pg_map:  # unless this rank is no member
            c10d._world.pg_map[group] = asked, store
        return group, store

    patches.set(c10d, "_new_process_group_helper", over_gloo)
    for module in (torch.distributed, c10d):
        patches.set(module, "is_nccl_available", lambda: True)
