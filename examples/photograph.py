"""Denoise a photograph with nothing but its noisy self to learn from. It takes under a minute.

The photograph comes with scikit-learn. It is by danielbuechele on Flickr, under CC BY 2.0.
"""

import numpy as np
from data import options
from sklearn.datasets import load_sample_image

from eigencoder import ConvDenoiser, plot

clean = load_sample_image("china.jpg")
noisy = clean + np.random.default_rng(0).normal(0, 30, clean.shape)
model = ConvDenoiser(channel_axis=-1, random_state=0).fit(noisy)
print(f"RMS error: 30 before, {np.std(model.denoise(noisy) - clean):.1f} after")
part = np.s_[40:280, 60:400]
plot.denoising(model, noisy[part]).figure.savefig(options.output / "photograph.png", dpi=100)
