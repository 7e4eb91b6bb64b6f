"""What records were made from, what has changed since, and what a run should do about it."""
