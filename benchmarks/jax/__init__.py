"""Benchmarks of the JAX probe."""
