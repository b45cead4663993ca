"""The routes about values. Their JSON is typed in frontend/src/api/tensors.ts."""
