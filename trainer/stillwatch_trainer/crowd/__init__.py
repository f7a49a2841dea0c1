"""Fitting of a camera's normal motion, against which anomalies are scored."""
