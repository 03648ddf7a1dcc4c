"""A real GPU."""

import torch

from compilecheck.protocol.jobs import Job
from compilecheck.worker.devices.base import Device
from compilecheck.worker.patches import Patches


class GpuDevice(Device):
    tensors_on = "cuda"

    def warm_up(self) -> None:
        from torch._dynamo import trace_rules
        from torch._inductor import codecache, decomposition
        from torch._inductor.codegen import common

        codecache.torch_key()
        trace_rules.get_torch_obj_rule_map()
        decomposition.select_decomp_table()
        common.init_backend_registration()
        assert not torch.cuda.is_initialized()

    def enter(self, patches: Patches, job: Job) -> None:
        if not job.names_cuda:
            torch.set_default_device("cuda")

    def settle(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
