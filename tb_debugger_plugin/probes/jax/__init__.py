"""The JAX probe."""
