"""A healthy training loop at a real size, for measuring what checking costs. Needs a GPU and transformers."""

import sys
import time

import torch
import transformers as T

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20
sizes = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
}
model = T.LlamaForCausalLM(T.LlamaConfig(vocab_size=32000, **sizes)).cuda()
for block in model.model.layers:
    block.compile()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
ids = torch.randint(0, 32000, (4, 1024), device="cuda")
for step in range(steps):
    start = time.time()
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(step, loss.item(), f"{time.time() - start:.2f} s")
