"""Benchmarks of the memory that the JAX and TensorFlow probes take."""
