"""Following people through a clip: ids, sides and smoothing."""
