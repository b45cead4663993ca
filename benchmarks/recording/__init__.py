"""How soon a long recording opens."""
