"""The gRPC data server on the side port, with one adapter for each protocol."""
