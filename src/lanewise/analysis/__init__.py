"""What can be learnt about a program without changing it."""
