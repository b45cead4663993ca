"""The routes of the debugger in TensorBoard 1, for scripts written against it."""
