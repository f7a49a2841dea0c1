"""Application of verdicts on events to a fitted model."""
