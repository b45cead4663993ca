"""The PyTorch probe."""
