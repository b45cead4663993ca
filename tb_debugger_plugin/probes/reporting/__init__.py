"""What a process tells: its steps, graphs and findings, on disk, on the link and the terminal."""
