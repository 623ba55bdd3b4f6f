"""The functions whose calls are traced."""
