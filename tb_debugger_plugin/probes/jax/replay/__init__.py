"""Runs a jitted function again, compiled or op by op."""
