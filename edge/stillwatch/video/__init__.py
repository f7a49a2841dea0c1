"""Video input, annotation and output."""
