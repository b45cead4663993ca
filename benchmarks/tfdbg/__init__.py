"""Benchmarks of the server, driven by the stock TensorFlow client."""
