"""How often each tool names the guilty line of the labelled programs in `tests/programs/cases`."""
