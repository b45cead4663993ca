"""What the calls, backward passes and updates that the hooks hear of mean for the loop."""
