"""The training loop: its hooks, its passes and updates, and the checks at each."""
