"""Runs a traced function again, as a graph or op by op."""
