"""Crowd anomaly detection, after the paper on the Histogram of Maximal Optical Flow Projection (HMOFP)."""
