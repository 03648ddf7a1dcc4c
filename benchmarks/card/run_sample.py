"""The program that checks one sample. Its arguments are the folder of samples, and a folder for the values."""

import operator
import sys

import torch
from torch.utils import _pytree as pytree

sample = "add.float32"


def to_gpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cuda").requires_grad_(tensor.requires_grad)


name, args, kwargs = torch.load(f"{sys.argv[1]}/{sample}", weights_only=False)
args, kwargs = pytree.tree_map_only(torch.Tensor, to_gpu, (args, kwargs))
if "device" in kwargs:
    kwargs["device"] = "cuda"
function = operator.attrgetter(name)(torch)
results = torch.compile(lambda *args: function(*args, **kwargs))(*args)
outputs = [each for each in pytree.tree_leaves(results) if isinstance(each, torch.Tensor)]
if real := [each.abs() if each.is_complex() else each for each in outputs if each.requires_grad]:
    weights = [torch.linspace(1, 2, each.numel()).to("cuda").view(each.shape).to(each.dtype) for each in real]
    torch.autograd.backward(real, weights)
gradients = [each.grad for each in pytree.tree_leaves(args) if getattr(each, "grad", None) is not None]
torch.save([each.detach().cpu() for each in outputs + gradients], f"{sys.argv[2]}/{sample}")
