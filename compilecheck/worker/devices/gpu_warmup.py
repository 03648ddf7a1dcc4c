"""Warms a parent whose children will use a real GPU, without touching the GPU."""

import torch


def run() -> None:
    from torch._dynamo import trace_rules
    from torch._inductor import codecache, decomposition
    from torch._inductor.codegen import common

    codecache.torch_key()
    trace_rules.get_torch_obj_rule_map()
    decomposition.select_decomp_table()
    common.init_backend_registration()
    assert not torch.cuda.is_initialized()
