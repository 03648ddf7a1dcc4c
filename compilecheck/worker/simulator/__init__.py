"""Runs CUDA code on CPU memory: Triton kernels, and the wrapper that Inductor generates around them."""
