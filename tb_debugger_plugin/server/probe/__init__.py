"""The service that our own probes connect to."""
