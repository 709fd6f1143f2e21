"""The examples' command line and images."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import fetch_openml

parser = argparse.ArgumentParser()
parser.add_argument(
    "--data", type=Path, help="a folder with mnist.npz and usps.npz, in place of downloads"
)
parser.add_argument("--output", type=Path, default=Path(), help="the folder for the picture")
options = parser.parse_args()
_OPENML = {"mnist": ("mnist_784", 1, 60_000), "usps": ("USPS", 2, 7291)}


def images(name: str) -> list[Any]:
    """X_train, y_train, X_test, y_test."""
    if options.data:
        return [
            np.load(options.data / f"{name}.npz")[k]
            for k in ("X_train", "y_train", "X_test", "y_test")
        ]
    title, version, rows = _OPENML[name]
    X, y = fetch_openml(title, version=version, return_X_y=True, as_frame=False)
    return [X[:rows], y[:rows], X[rows:], y[rows:]]
