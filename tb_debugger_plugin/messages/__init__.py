"""What every source tells the core, as frozen dataclasses."""
