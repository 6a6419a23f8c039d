"""From datasets and unlabelled photos to batches on the device."""
