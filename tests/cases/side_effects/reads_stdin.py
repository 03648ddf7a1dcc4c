import sys

import torch

vals = [float(line) for line in sys.stdin]
print(torch.compile(lambda x: x.sum(), backend="eager")(torch.tensor(vals)))
