"""The solvers behind PCA and the linear autoencoder, written once above the backend seam."""
