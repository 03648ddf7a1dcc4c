"""A Hugging Face Trainer run with torch_compile, bf16, gradient accumulation and a checkpoint."""

import torch
import transformers as T

config = T.LlamaConfig(
    vocab_size=256,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(256, (32, 24))]
arguments = T.TrainingArguments(
    "out",
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    max_steps=4,
    bf16=True,
    torch_compile=True,
    save_steps=2,
    report_to=[],
)
T.Trainer(T.LlamaForCausalLM(config), arguments, train_dataset=rows).train()
