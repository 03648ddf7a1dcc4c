import torch

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


@torch.compile
def update():
    optimizer.step()


for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    update()
assert all(state["step"] == 3 for state in optimizer.state.values())
