"""Keras 3. It runs on top of a framework's probe: `on_NAME.follow(probe)` adds it to that one."""
