"""The routes about ops: their list, their graph, and one op."""
