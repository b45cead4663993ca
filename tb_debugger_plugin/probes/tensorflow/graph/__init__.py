"""Reads a graph: its ops, their names and phases, and its variables."""
