"""A Llama that fills its card: full_card.py serve|train|blocks [GIB], where GIB caps the GPU memory."""

import sys

import torch
import transformers as T

kind = sys.argv[1]
if sys.argv[2:]:
    torch.cuda.set_per_process_memory_fraction(
        float(sys.argv[2]) * 2**30 / torch.cuda.get_device_properties(0).total_memory
    )
width, batch = (4096, (1, 64)) if kind == "serve" else (1024, (8, 1024))
config = T.LlamaConfig(
    vocab_size=32000,
    hidden_size=width,
    intermediate_size=3 * width,
    num_hidden_layers=4,
    num_attention_heads=16,
    use_cache=False,
)
with torch.device("cuda"):
    model = T.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
for part in model.model.layers if kind == "blocks" else [model]:
    part.compile()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for ids in torch.randint(32000, (4, *batch), device="cuda"):
    with torch.set_grad_enabled(kind != "serve"):
        loss = model(input_ids=ids, labels=ids).loss
    if kind != "serve":
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
print(torch.cuda.max_memory_reserved() / 2**30)
