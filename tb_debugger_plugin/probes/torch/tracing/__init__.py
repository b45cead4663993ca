"""The dispatch mode that sees each op, and what reads its results."""
