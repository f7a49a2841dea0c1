"""Whole-frame checks that precede the other stages: stabilisation, exposure, freezes and loss of the view."""
