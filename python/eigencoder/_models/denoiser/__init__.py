"""A convolutional denoiser for pictures and signals of any size."""
