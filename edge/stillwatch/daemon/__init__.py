"""The daemon: one thread per camera, with event and status publishing."""
