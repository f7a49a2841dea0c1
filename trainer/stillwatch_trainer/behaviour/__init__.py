"""Fitting of the behaviour model: how people move in one camera's view."""
