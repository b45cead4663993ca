"""A program's messages on disk. docs/recordings.md has the format."""

from tb_debugger_plugin.recording.public import Recording, load

__all__ = ["Recording", "load"]
