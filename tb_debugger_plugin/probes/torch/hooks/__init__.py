"""The patches by which the probe hears of what the program does."""
