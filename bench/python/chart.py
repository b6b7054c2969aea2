"""Draws the ratios in a file from `bench/run --tsv`: `chart.py TIMINGS.tsv OUT.svg`."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

from compare import OURS, fastest_peer, read_targets
from matplotlib import pyplot, ticker


def main() -> None:
    best: dict[str, dict[str, float]] = defaultdict(dict)
    with Path(sys.argv[1]).open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            best[row["workload"]][row["library"]] = float(row["best_us"])
    peers = {workload: peer for workload, times in best.items() if (peer := fastest_peer(workload, times))}
    labels = [f"{workload} ({peer})" for workload, peer in peers.items()]
    ratios = [best[workload][peer] / best[workload][OURS] for workload, peer in peers.items()]
    targets = [read_targets()[workload].ratio for workload in peers]

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": OURS, "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(7, 1 + len(labels) / 4), layout="constrained")
    colors = ["tab:blue" if ratio >= target else "tab:orange" for ratio, target in zip(ratios, targets, strict=True)]
    axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colors)
    axes.scatter(targets, labels, marker="|", color="black", label="target (orange bars miss it)")
    axes.set(xscale="log", xlabel="the fastest peer's time over ours", ylim=(len(labels) - 0.5, -0.5))
    axes.set_xticks([0.5, 1, 2, 4, 8, 16, 32])
    axes.xaxis.set(major_formatter=ticker.FormatStrFormatter("%g"), minor_locator=ticker.NullLocator())
    axes.legend(loc="upper right")
    figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
