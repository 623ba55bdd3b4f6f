"""Activations, norms, losses, embeddings, quantisation and the optimiser's step."""
