"""Times every library on the workloads of targets.tsv, by turns, and prints a table. bench/run starts it."""

import argparse
import csv
import math
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

BENCH = Path(__file__).resolve().parent.parent
OURS = "shapewise"
RUST_PEERS = ["candle", "dfdx", "ndarray", "ndarray+rayon", "limit"]
PYTHON_PEERS = ["pytorch", "scipy", "metatensor", "torch.compile"]
# Shown, but no part of a target.
REFERENCES = ["limit", "torch.compile"]
SAMPLE_MICROSECONDS = 20_000

Timings = dict[str, list[float]]


class Worker:
    """One library's process. It is stopped between its turns, so that its idle threads cannot slow another's."""

    def __init__(self, library: str, square: list[str]) -> None:
        if library in PYTHON_PEERS:
            program = [sys.executable, "-B", str(BENCH / "python/worker.py")]
        else:
            build = os.environ.get("BENCH_DEVICE") or {OURS: "ours", "burn": "burn"}.get(library, "peers")
            program = [str(BENCH / "target" / build / "release/shapewise-bench")]
        self.library = library
        self.process = subprocess.Popen(
            [*program, library, *square], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, command: str) -> str:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(command, file=self.process.stdin, flush=True)
        answer: str = self.process.stdout.readline().strip()
        if not answer:
            sys.exit(f"{self.library} stopped at `{command}`")
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def time(self, count: int) -> float:
        return float(self.ask(f"time {count}"))


def check_agreement(workload: str, summaries: dict[str, list[float]]) -> None:
    ours = summaries[OURS]
    tolerance = 2e-3 if workload.endswith("f16") else 2e-4
    for library, theirs in summaries.items():
        pairs = zip(ours[1:], theirs[1:], strict=True)
        close = all(math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance * ours[1]) for a, b in pairs)
        if ours[0] != theirs[0] or not close:
            sys.exit(f"{workload}: {library} gives {theirs[:6]}, and {OURS} gives {ours[:6]}")


def measure(workload: str, workers: list[Worker], samples: int) -> Timings:
    answers = {worker.library: worker.ask(f"setup {workload}") for worker in workers}
    able = [worker for worker in workers if answers[worker.library] != "unsupported"]
    if answers[OURS] == "unsupported":
        return {}
    check_agreement(workload, {worker.library: list(map(float, answers[worker.library].split())) for worker in able})
    counts = {}
    for worker in able:
        count = 1
        for _ in range(3):
            count = math.ceil(SAMPLE_MICROSECONDS / worker.time(count))
        counts[worker] = count
    timings: Timings = {worker.library: [] for worker in able}
    for _ in range(samples):
        for worker, count in counts.items():
            # Unmeasured runs first bring its data back into the caches.
            worker.time(math.ceil(count / 8))
            timings[worker.library].append(worker.time(count))
    return timings


def fastest_peer(workload: str, best: dict[str, float]) -> str | None:
    # At 16 elements the cost is bookkeeping, which a library without gradients does not have.
    excluded = [OURS, *REFERENCES, *(["ndarray"] if workload == "mul_16" else [])]
    return min((library for library in best if library not in excluded), key=best.__getitem__, default=None)


def microseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(results: dict[str, Timings], targets: dict[str, float], libraries: list[str]) -> None:
    shown = [library for library in libraries if any(library in timings for timings in results.values())]
    shown.sort(key=REFERENCES.__contains__)
    rows = [["workload", *shown, "our median", "ratio", "target"]]
    ratios = []
    for workload, timings in results.items():
        best = {library: min(samples) for library, samples in timings.items()}
        row = [workload, *(microseconds(best[library]) if library in best else "" for library in shown)]
        row.append(microseconds(statistics.median(timings[OURS])))
        peer = fastest_peer(workload, best)
        if peer:
            ratios.append(best[peer] / best[OURS])
            row += [f"{ratios[-1]:.2f}", f"{targets[workload]:g}{'' if ratios[-1] >= targets[workload] else ' missed'}"]
        rows.append(row if peer else [*row, "", ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, [f"{'-' * (width - 1)}{':' if i else '-'}" for i, width in enumerate(widths)])
    for first, *rest in rows:
        cells = [first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))]
        print(f"| {' | '.join(cells)} |")
    print("\nMicroseconds, best sample. A ratio is the fastest peer's time over ours.")
    if ratios:
        print(f"Geometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


def write_tsv(path: Path, results: dict[str, Timings]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["workload", "library", "best_us", "median_us"])
        for workload, timings in results.items():
            for library, samples in timings.items():
                writer.writerow([workload, library, f"{min(samples):.4f}", f"{statistics.median(samples):.4f}"])


def arguments(workloads: list[str]) -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--device", choices=["cpu"], help="cpu, or cuda, which has options of its own")
    parser.add_argument("--only", type=names, default=workloads, metavar="A,B", help="the workloads to run")
    parser.add_argument("--peers", type=names, default=RUST_PEERS + PYTHON_PEERS, metavar="A,B")
    parser.add_argument("--burn", action="store_true", help="also time burn, which takes minutes to build")
    parser.add_argument("--tsv", type=Path, metavar="FILE", help="also write the timings there")
    parser.add_argument("--mts", type=Path, metavar="FILE", help="the TensorMap that labelled_divide needs")
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument("--square", nargs=2, default=["1024", "1024"], metavar=("ROWS", "COLS"))
    args = parser.parse_args()
    args.peers = args.peers + ["burn"] * args.burn
    if unknown := [name for name in args.only if name not in workloads]:
        parser.error(f"no workload {unknown[0]}; there are {', '.join(workloads)}")
    if args.mts and not args.mts.is_file():
        parser.error(f"no file {args.mts}")
    if not args.mts and "labelled_divide" in args.only:
        print("labelled_divide is left out: it needs --mts FILE", file=sys.stderr)
    return args


def read_targets() -> dict[str, float]:
    with (BENCH / "targets.tsv").open() as file:
        return {row["workload"]: float(row["target"]) for row in csv.DictReader(file, delimiter="\t")}


def main() -> None:
    targets = read_targets()
    args = arguments(list(targets))
    cores = os.environ.get("SHAPEWISE_THREADS") or str(len(os.sched_getaffinity(0)))
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS", "MATMUL_NUM_THREADS"], cores))
    if "gpt2_token" in args.only and "BENCH_GPT2" not in os.environ:
        files = [hf_hub_download("distilbert/distilgpt2", name) for name in ["config.json", "model.safetensors"]]
        os.environ["BENCH_GPT2"] = str(Path(files[0]).parent)
    if args.mts:
        os.environ["BENCH_MTS"] = str(args.mts)
    workers = [Worker(library, args.square) for library in [OURS, *filter(None, args.peers)]]
    results = {}
    try:
        for workload in args.only:
            print(workload, end=" ", file=sys.stderr, flush=True)
            if timings := measure(workload, workers, args.samples):
                results[workload] = timings
    finally:
        print(file=sys.stderr)
        for worker in workers:
            worker.process.kill()
    print_table(results, targets, [worker.library for worker in workers])
    if args.tsv:
        write_tsv(args.tsv, results)


if __name__ == "__main__":
    main()
