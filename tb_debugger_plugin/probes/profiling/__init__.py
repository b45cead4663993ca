"""Runs a framework's own profiler. Each probe's package has a `profiler` module for it."""
