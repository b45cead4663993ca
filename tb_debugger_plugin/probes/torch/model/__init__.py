"""What is known of the program: its modules, its optimizers, its passes and their numbers."""
