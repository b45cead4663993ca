"""The guard for frameworks that have a graph: check a call's results, and replay it on harm."""
