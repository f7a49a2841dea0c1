"""Conversion of pretrained object detectors to the single graph interface that the device runs."""
