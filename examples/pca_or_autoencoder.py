"""Held-out error on USPS by code size: PCA against linear and nonlinear autoencoders."""

from functools import partial

import matplotlib.pyplot as plt
from data import images, options

from eigencoder import PCA, Autoencoder, LinearAutoencoder

X, _, X_test, _ = images("usps")
sizes = [2, 4, 8, 16, 32, 64, 128]
network = partial(Autoencoder, epochs=20, random_state=0)
models = {
    "PCA": PCA,
    "linear, no centring": LinearAutoencoder,
    "256 ReLU units, tied": lambda size: network((256, size), tied=True),
    "256 ReLU units, untied": lambda size: network((256, size)),
}
figure, ax = plt.subplots(layout="constrained")
for name, make in models.items():
    errors = [make(size).fit(X).reconstruction_error(X_test).mean() for size in sizes]
    print(f"{name:24}", *(f"{error:6.2f}" for error in errors))
    ax.semilogx(sizes, errors, ".-", label=name, base=2)
ax.set_xticks(sizes, sizes)
ax.set(xlabel="code size", ylabel="squared error per test image")
ax.legend()
figure.savefig(options.output / "pca_or_autoencoder.png", dpi=90)
