"""Analysis of timestamped frames into events. Time is read from the frames, and models are passed as callables."""
