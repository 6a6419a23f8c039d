"""What `featherpose predict` does: from sources to files, on one machine or many."""
