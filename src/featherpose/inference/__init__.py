"""Prediction on NumPy arrays: model files, runtimes, and each kind of network."""
