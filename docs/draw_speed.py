"""Draws images/speed.png from the tables in benchmarks.md: python docs/draw_speed.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
UNITS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6}
# By a table's first heading: a label, and the columns of its accurate peers.
TABLES = {
    "Case": ("train", slice(5, 8)),
    "bfloat16": ("0.2.0, Zen 5, bfloat16", slice(2, 3)),
    "`fit`": ("PCA", slice(3, 5)),
    "`transform`": ("infer", slice(2, 5)),
}


def seconds(cells: list[str]) -> list[float]:
    found = (re.search(r"([\d.]+) (s|ms|µs)", cell) for cell in cells if "error" not in cell)
    return [float(match[1]) * UNITS[match[2]] for match in found if match]


ratios = {}
for table in re.findall(r"(?:^\|.*\n)+", (DOCS / "benchmarks.md").read_text("utf-8"), re.MULTILINE):
    heading, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    label, peers = TABLES.get(heading[0], ("", slice(0)))
    for row in rows:
        if times := seconds(row[peers]):
            ratios[f"{label}: {row[0]}"] = min(times) / seconds(row[1:2])[0]

figure, ax = plt.subplots(figsize=(9, 8.5), layout="constrained")
values = list(ratios.values())
bars = ax.barh(
    list(ratios), [v - 1 for v in values], left=1, color=["C0" if v >= 1 else "C3" for v in values]
)
ax.bar_label(bars, [f"{v:.1f}×" for v in values], padding=3)
ax.axvline(1, color="k", linewidth=0.8)
ax.set(xscale="log", xlim=(0.2, 30), xlabel="speed over the fastest accurate peer")
ax.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
ax.invert_yaxis()
figure.savefig(DOCS / "images" / "speed.png", dpi=80)
