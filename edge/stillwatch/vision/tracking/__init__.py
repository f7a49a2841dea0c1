"""Tracking links detections from frame to frame (the behaviour paper's section 3.3)."""
