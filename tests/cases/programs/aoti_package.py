import torch


class M(torch.nn.Module):
    def forward(self, p):
        return p.amin()


p = (torch.arange(40) % 50 + 10).to(torch.uint8)
pre = torch.compile(lambda p: p + 1)(p)  # healthy preprocessing
pkg = torch._inductor.aoti_compile_and_package(torch.export.export(M(), (pre,)), package_path="m.pt2")
out = torch._inductor.aoti_load_package(pkg)(pre)
print(out)
