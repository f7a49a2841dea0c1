"""Background subtraction: a model of the empty scene, and the foreground mask of each frame."""
