"""A probe's link to the server. Nothing here may hold up or kill the program, but a pause."""

from tb_debugger_plugin.probes.link.link import Link

__all__ = ["Link"]
