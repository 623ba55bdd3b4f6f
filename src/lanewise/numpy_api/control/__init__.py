"""Python's loops, branches and calls on stand-ins. `rewriting.py` makes a user's function call into the rest."""
