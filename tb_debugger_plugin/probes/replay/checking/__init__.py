"""From a non-finite result to reported harm: the queued checks, and the replays that they start."""
