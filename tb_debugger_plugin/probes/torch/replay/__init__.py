"""Running a guarded step, or a compiled region, again under the trace."""
