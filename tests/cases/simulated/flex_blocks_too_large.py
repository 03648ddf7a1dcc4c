"""Flex attention with blocks that need 229,376 bytes of shared memory. An A100 has 166,912."""

import torch
from torch.nn.attention.flex_attention import flex_attention

q = torch.randn(1, 1, 256, 256, device="cuda", dtype=torch.float16)
torch.compile(flex_attention)(q, q, q, kernel_options={"BLOCK_M": 128, "BLOCK_N": 128})
