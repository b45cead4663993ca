"""Benchmarks of the Debugger tab, in real Chromium."""
