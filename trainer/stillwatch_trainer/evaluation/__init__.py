"""Evaluation of events, anomaly scores and tracks against ground truth."""
