"""A transformers or timm model with one bug planted in its second layer: `python model.py BUG HOST [LAYERS]`."""

import math
import sys

import bugs
import torch
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask

WIDTH, MOST = 32, 40_000


class Plant(nn.Module):
    def __init__(self, bug):
        super().__init__()
        self.bug = bug
        self.register_buffer("spread", torch.randn(MOST, WIDTH))
        self.register_buffer("gather", torch.randn(MOST, WIDTH) / 50)
        self.register_buffer("indices", torch.randint(5, (3, 9)))
        self.register_buffer("zeros", torch.zeros(11, dtype=torch.int64))
        self.register_buffer("lowest", torch.tensor([-(2**31)], dtype=torch.int32))
        self.register_buffer("minus_one", torch.tensor([-1], dtype=torch.int32))
        if bug is bugs.flex_decode_gqa_query_window:
            self.causal_mask = create_block_mask(lambda b, h, row, column: column <= row, None, None, 100, 100)

    def forward(self, x):
        def take(*shape):
            return (nn.functional.normalize(x[0, 1:2]) @ self.spread[: math.prod(shape)].t()).view(shape)

        result = self.bug(self, x, take).float().reshape(1, -1)
        return x + result @ self.gather[: result.shape[1]]


def main(name, host, layers="2"):
    bug = (bugs.CPU | bugs.CUDA)[name]
    torch.manual_seed(0)
    if host == "transformers":
        from transformers import BertConfig, BertModel

        sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2, "vocab_size": 50}
        model = BertModel(BertConfig(num_hidden_layers=int(layers), **sizes), add_pooling_layer=False)
        layer, inputs = model.encoder.layer[1], torch.randint(50, (2, 14))
        layer.intermediate = nn.Sequential(layer.intermediate, Plant(bug))
    else:
        from timm.models import VisionTransformer

        model = VisionTransformer(32, 8, embed_dim=WIDTH, depth=int(layers), num_heads=2, num_classes=5)
        layer, inputs = model.blocks[1], torch.randn(2, 3, 32, 32)
        layer.mlp = nn.Sequential(layer.mlp, Plant(bug))
    with torch.set_grad_enabled(bug.backward):
        output = torch.compile(model.eval(), dynamic=bug.dynamic)(inputs)[0]
    if bug.backward:
        output.backward(torch.randn_like(output))


main(*sys.argv[1:])
