"""The routes of the Debugger tab. Their JSON is typed in frontend/src/api/types.ts."""
