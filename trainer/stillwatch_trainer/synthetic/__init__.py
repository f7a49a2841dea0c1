"""Rendering of seeded synthetic scenes, for the demo and the tests."""
