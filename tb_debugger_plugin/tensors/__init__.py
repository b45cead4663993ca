"""Decoding, health, slices and images of tensors. Knows arrays, and no framework."""
