"""What several families of ops compute with, and the checks of their arguments."""
