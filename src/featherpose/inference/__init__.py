"""Prediction on NumPy arrays: model files, runtimes, and both kinds of network."""
