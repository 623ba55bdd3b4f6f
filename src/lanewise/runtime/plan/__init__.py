"""A call as data, and all that reads it: running, replay and `explain`."""
