"""Matrix products, each with the steps that follow it. `choice.py` is the way in."""
