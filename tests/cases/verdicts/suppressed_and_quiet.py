"""One function fails to compile and falls back to eager, with torch's warnings turned off."""

import logging

import torch

torch._dynamo.config.suppress_errors = True
torch._logging.set_logs(dynamo=logging.ERROR)
print(torch.compile(lambda x: x + 1)(torch.ones(4)))
torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = "compile_error"
print(torch.compile(lambda x: x.relu() * 2)(torch.randn(4)))
