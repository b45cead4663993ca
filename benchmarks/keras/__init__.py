"""Benchmarks of Keras `fit`, on TensorFlow and on JAX."""
