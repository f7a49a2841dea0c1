"""Event history: an SQLite database with its snapshots and clips."""
