"""The state of the server. It does not know what kind of source a program is."""
