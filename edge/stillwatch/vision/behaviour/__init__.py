"""Behaviour recognition, by zone rules and by the behaviour paper's sections 3.4 and 3.5.

Speeds are in paces, where 1 is the typical walking speed at that image position. Distances are in strides, where 1 is
the distance walked in one second (about 1.3 m).
"""
