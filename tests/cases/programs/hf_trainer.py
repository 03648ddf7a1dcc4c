"""A tiny Llama under Hugging Face's Trainer. With --pool, its MLP has an operator whose compiled gradient is wrong."""

import sys

import torch
import transformers


class Pooled(torch.nn.Module):
    def forward(self, x):
        return x + torch.nn.functional.avg_pool1d(x, 3, 3, ceil_mode=True).sum(-1, keepdim=True)


sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))
if "--pool" in sys.argv:
    model.model.layers[0].mlp.act_fn = Pooled()
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 64, (16, 8))]
arguments = transformers.TrainingArguments(
    "out", max_steps=3, per_device_train_batch_size=4, torch_compile=True, use_cpu=True, report_to=[]
)
transformers.Trainer(model, arguments, train_dataset=rows).train()
