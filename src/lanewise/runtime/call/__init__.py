"""The way from a Python call to its plan."""
