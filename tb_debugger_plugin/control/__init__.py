"""Run control as pure functions, so that the server and a probe decide alike."""
