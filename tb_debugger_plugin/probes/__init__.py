"""What runs inside the training process. One package for each framework; the rest is shared."""
