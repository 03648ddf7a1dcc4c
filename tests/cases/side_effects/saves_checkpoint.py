import torch

hidden = 16
m = torch.nn.Linear(hidden, 1)
torch.compile(m, backend="eager")(torch.randn(4, hidden))
with open("metrics.csv", "a") as metrics:
    metrics.write(f"{hidden},done\n")
torch.save(m.state_dict(), "ckpt.pt")
