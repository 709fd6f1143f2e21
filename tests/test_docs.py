"""Runs the code in the README, the manual and the docstrings."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_pages(page):
    plt.switch_backend("agg")
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), str(page), "exec"), {})
    plt.close("all")


@pytest.mark.parametrize(
    "name", ["anomaly", "autoencoder", "denoiser", "linalg", "pca", "supervised"]
)
def test_docstrings(name):
    result = doctest.testmod(importlib.import_module(f"eigencoder.{name}"))
    assert result.attempted
    assert not result.failed


def test_the_first_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"))
    assert float(re.search(r"accuracy: (.*)%", capsys.readouterr().out)[1]) > 96


def test_the_reference_is_current():
    build = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))["reference"]
    assert build() == (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
