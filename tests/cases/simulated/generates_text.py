"""With a static cache, `generate` compiles its decoding by itself, but only on a GPU."""

import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, eos_token_id=None
)
model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
model.generate(torch.randint(64, (1, 5), device="cuda"), max_new_tokens=4, cache_implementation="static")
