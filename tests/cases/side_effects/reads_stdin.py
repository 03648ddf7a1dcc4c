import sys

import torch

vals = [float(l) for l in sys.stdin]
print(torch.compile(lambda x: x.sum(), backend="eager")(torch.tensor(vals)))
