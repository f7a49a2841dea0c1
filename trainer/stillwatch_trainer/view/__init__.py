"""Fitting of the reference views for the view check."""
