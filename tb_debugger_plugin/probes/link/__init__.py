"""A probe's link to the server. Nothing here may hold up or kill the program, but a pause."""
