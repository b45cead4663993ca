"""What a step that is not traced leaves behind: its calls, its ops and their summaries."""
