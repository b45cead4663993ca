"""The folders that a `file://` debug URL writes."""
