"""Reads a jaxpr: its ops, their names and phases, and what its arguments and results are."""
