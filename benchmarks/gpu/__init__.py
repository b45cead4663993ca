"""Benchmarks of the PyTorch probe that need a CUDA device."""
