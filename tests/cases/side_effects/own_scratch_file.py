import torch

n = 8
x = torch.randn(n)
torch.save(x.sin(), "expected.pt")  # the script's own scratch file
y = torch.compile(lambda x: x.sin(), backend="aot_eager")(x)
torch.testing.assert_close(y, torch.load("expected.pt"))
