"""What is known of an op: its operator, its name and line, and who wrote its non-finite inputs."""
