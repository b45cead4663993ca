"""The patches by which the probe hears of eager ops, tapes and calls of traced functions."""
