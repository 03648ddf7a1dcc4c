"""Writes one of torch's own samples for each operator into a folder, so that both sides get the same inputs."""

import copy
import io
import operator
import sys
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

_DTYPES = (torch.float32, torch.bfloat16, torch.float32, torch.int64, torch.float16, torch.float64)
# Their results are uninitialised, need a compiler on the card, or take minutes to compile on some releases.
_LEFT_OUT = ("empty", "jiterator", "cumprod")


def _size(sample: Any) -> int:
    """The largest sample is taken, short of the huge ones."""
    size = sum(each.numel() for each in pytree.tree_leaves((sample.input, sample.args)) if torch.is_tensor(each))
    return size if size < 20_000 else -size


def main(folder: Path, count: int) -> None:
    usable = [op for op in op_db if not any(word in op.name for word in _LEFT_OUT) and not op.name.startswith("_")]
    for turn in range(count):
        op, wanted = usable[turn * len(usable) // count], _DTYPES[turn % len(_DTYPES)]
        both = op.supported_dtypes("cpu") & op.supported_dtypes("cuda")
        dtype = wanted if wanted in both else torch.float32
        backward = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
        try:
            torch.manual_seed(turn)
            sample = max(op.sample_inputs("cpu", dtype, requires_grad=backward), key=_size)
            args, saved = (sample.input, *sample.args), io.BytesIO()
            operator.attrgetter(op.name)(torch)(*copy.deepcopy(args), **sample.kwargs)
            torch.save((op.name, args, sample.kwargs), saved)
        except Exception:  # it cannot be called by its name, has no sample, or holds a function that cannot be saved
            continue
        (folder / f"{op.full_name}.{str(dtype).removeprefix('torch.')}").write_bytes(saved.getvalue())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
