"""tfdbg's data, from the wire or from disk, in the debugger's own words."""
