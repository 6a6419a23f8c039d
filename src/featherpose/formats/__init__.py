"""Results on disk: our own format, and one writer for each format of other tools."""
