"""One card for the whole process: its tensors are CUDA tensors to all of torch, and live in main memory."""
