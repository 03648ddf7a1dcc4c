"""A compiled model captured in a CUDA graph by hand, as serving engines do."""

import torch

model = torch.compile(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)).cuda())
x, side, graph = torch.randn(8, 64, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
with torch.no_grad():
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            model(x)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        y = model(x)
x.normal_()
graph.replay()
print(y.sum().item())
