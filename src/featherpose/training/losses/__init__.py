"""Losses as named terms. No shape in them depends on a value, so a step never waits."""
