"""Draw the table that side_by_side.py prints.

python side_by_side.py --platform ferrule_cpu | python chart.py chart.svg
"""

import re
import sys

import matplotlib.pyplot as plt

ROW = re.compile(r"(\S+) +\S+ +\S+ +([\d.]+)x +\S+ +\S+ +([\d.]+)x")


def main() -> None:
    found = filter(None, map(ROW.match, sys.stdin))
    rows = sorted((float(row[3]), float(row[2]), row[1]) for row in found)
    runs, compiles, names = zip(*rows, strict=True)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(
        1, 2, sharey=True, figsize=(8, len(rows) / 4.5), layout="constrained"
    )
    for panel, title, ratios in zip(
        panels, ("Run", "Compile"), (runs, compiles), strict=True
    ):
        bars = panel.barh(
            names, [ratio - 1 for ratio in ratios], left=1, color="#3b75af"
        )
        panel.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=3)
        panel.set(
            title=f"{title}: XLA's time over Ferrule's", xscale="log", xlim=(0.5, 80)
        )
        panel.set_xticks([1, 3, 10, 30], ["1", "3", "10", "30"])
        panel.axvline(1, color="black", linewidth=0.8)
        panel.margins(y=0.01)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
