"""A program's messages on disk. docs/recordings.md has the format."""
