"""Labelled pictures: one reader a format, all giving a `Dataset`."""
