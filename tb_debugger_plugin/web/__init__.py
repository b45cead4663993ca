"""The HTTP routes. A route parses its request, calls the core, and serializes."""
