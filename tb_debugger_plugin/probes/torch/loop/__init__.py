"""The training loop: its passes and updates, and the checks at each."""
