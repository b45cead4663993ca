"""The adapter for stock TensorFlow clients, which speak the tfdbg protocol."""
