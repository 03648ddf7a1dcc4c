import torch

weights = torch.randn(3, 16, 16) / 4
cache = {"keys": [], "values": []}
steps_taken = 0


@torch.compile
def decode(token):
    global steps_taken
    steps_taken += 1
    query, key, value = (token @ weight for weight in weights)
    cache["keys"].append(key)
    cache["values"].append(value)
    attention = (torch.stack(cache["keys"]) @ query).softmax(0)
    return attention @ torch.stack(cache["values"])


state = torch.randn(16)
with torch.inference_mode():
    for _ in range(3):
        state = decode(state)
assert steps_taken == len(cache["keys"]) == 3
