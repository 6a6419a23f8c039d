"""Recipes, and the settings that a run stores."""
