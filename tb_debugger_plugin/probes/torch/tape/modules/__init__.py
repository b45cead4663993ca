"""What a call of a model changes in it, saved so that a replay can begin where the call did."""
