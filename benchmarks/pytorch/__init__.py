"""Benchmarks of the PyTorch probe."""
