"""Following people through a clip: ids and smoothing."""
