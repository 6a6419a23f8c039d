"""Measuring a model, and exporting it for deployment."""
