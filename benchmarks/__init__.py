"""`make bench` runs these. docs/benchmarks.md has the method and the current figures."""
