"""The loop, and all that a step of it needs."""
