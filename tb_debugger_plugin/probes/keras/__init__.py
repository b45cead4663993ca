"""What the probes know of Keras 3, whatever its back end."""
