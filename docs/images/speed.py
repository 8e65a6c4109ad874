"""Redraw the chart of the performance page from its table: python docs/images/speed.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent

bars = []
for line in (DOCS / "performance.md").read_text("utf-8").splitlines():
    if line.startswith("|"):
        name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if name.startswith("**"):
            bars.append((name.strip("*").replace("`", ""), None))
        elif ratio := re.fullmatch(r"\**([\d.,]+)×\**", cells[3]):
            bars.append((name.replace("`", ""), float(ratio[1].replace(",", ""))))

figure, axes = plt.subplots(figsize=(8, 0.17 * len(bars) + 0.8), layout="constrained")
for place, (_, ratio) in enumerate(bars):
    if ratio is not None:
        axes.barh(place, ratio - 1, left=1, color="tab:blue" if ratio >= 1 else "tab:red")
        axes.text(max(ratio, 1) * 1.06, place, f"{ratio:,g}×", va="center", size=7)
axes.set_yticks(range(len(bars)), [name for name, _ in bars], size=7)
for label, (_, ratio) in zip(axes.get_yticklabels(), bars, strict=True):
    label.set_weight("bold" if ratio is None else "normal")
axes.set(xscale="log", xlim=(0.25, 3000), ylim=(len(bars), -1), xlabel="The peer's time over ours")
axes.xaxis.set_major_formatter("{x:,g}×")
axes.tick_params(left=False)
axes.axvline(1, color="black", linewidth=0.8)
axes.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(DOCS / "images/speed.png", dpi=110)
