"""Person detection, after "Robust Recognition of Specific Human Behaviors", section 3.2.

Lengths are in pixels of the working image. A figure is `(x, foot_y, height)`, as defined in `geometry`.
"""
