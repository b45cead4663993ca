"""The patches by which the probe hears of calls, derivatives and models."""
