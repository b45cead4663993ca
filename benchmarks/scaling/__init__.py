"""What ten times the ops, or the steps, costs."""
