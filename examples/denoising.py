"""Remove heavy Gaussian noise from MNIST digits that the model has not seen."""

import numpy as np
from data import images, options

from eigencoder import DenoisingAutoencoder, plot

X, _, X_test, _ = images("mnist")
model = DenoisingAutoencoder(
    (512,), noise="gaussian", noise_level=128, epochs=8, random_state=0
).fit(X)
noisy = X_test + np.random.default_rng(0).normal(0, 128, X_test.shape)
print(f"RMS error: 128 before, {np.std(model.denoise(noisy) - X_test):.0f} after")
plot.reconstructions(model, X_test, noisy, count=12).figure.savefig(
    options.output / "denoising.png", dpi=90
)
