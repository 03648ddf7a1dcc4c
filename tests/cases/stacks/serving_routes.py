"""The ways in which serving engines reach Inductor: serving_routes.py optimize|standalone|aot [flawed]"""

import sys

import torch
from torch.fx.experimental.proxy_tensor import make_fx

route = sys.argv[1]
dtype = torch.uint8 if "flawed" in sys.argv else torch.int32


def decode(pixels, cache):
    darkest = pixels.amin().float()
    cache[0] = darkest
    return (cache * darkest,)


pixels, cache = torch.randint(5, 200, (100,), dtype=dtype), torch.ones(4)
if route == "optimize":
    step = torch._dynamo.optimize("inductor")(decode)
elif route == "standalone":
    graph = make_fx(decode)(pixels, cache.clone())
    step = torch._inductor.standalone_compile(graph, [pixels, cache], dynamic_shapes="from_example_inputs")
else:
    step = torch.compile(decode, fullgraph=True).aot_compile(((pixels, cache), {}))
for _ in range(3):
    print(step(pixels, cache))
