"""`stillwatch-trainer serve`: the daemon and the whole web app in one process, with its files in one directory."""
