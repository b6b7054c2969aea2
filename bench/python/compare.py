"""Times every library on the workloads of targets.tsv, by turns, and prints a table. bench/run starts it."""

import argparse
import csv
import math
import os
import signal
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

BENCH = Path(__file__).resolve().parent.parent
OURS = "shapewise"
RUST_PEERS = ["candle", "dfdx", "ndarray", "ndarray+rayon", "nalgebra", "limit"]
PYTHON_PEERS = ["pytorch", "scipy", "metatensor", "torch.compile", "onnxruntime", "numpy", "jax", "llama.cpp"]
# The variable that names each model's folder, its name on the hub, and what the names of its workloads contain.
MODELS = [
    ("BENCH_GPT2", "distilbert/distilgpt2", "gpt2"),
    ("BENCH_LLAMA", "HuggingFaceTB/SmolLM2-135M-Instruct", "llama"),
    ("BENCH_RESNET", "timm/resnet18.a1_in1k", "resnet18"),
    ("BENCH_MINILM", "sentence-transformers/all-MiniLM-L6-v2", "minilm"),
]
SAMPLE_MICROSECONDS = 20_000

Timings = dict[str, list[float]]


class Target(NamedTuple):
    ratio: float
    group: str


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
    for library, theirs in summaries.items():
        # Peers round a narrow model's activations too, and llama.cpp keeps its keys and values in f16.
        if workload.startswith("llama_token"):
            tolerance = 0.15
        # In a long chain of bf16 layers, each library rounds at other steps.
        elif workload.startswith("large_") and workload.endswith("bf16"):
            tolerance = 0.1
        elif workload.endswith("bf16") or library == "llama.cpp":
            tolerance = 2e-2
        else:
            tolerance = 2e-3 if workload.endswith("f16") else 2e-4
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
    excluded = [OURS, "limit"]
    # At 16 elements the cost is bookkeeping, which a library without gradients does not have.
    if workload == "mul_16":
        excluded.append("ndarray")
    # The chains compare eager forms.
    if workload.startswith("chain"):
        excluded.append("torch.compile")
    return min((library for library in best if library not in excluded), key=best.__getitem__, default=None)


def microseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_rows(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, ["-" * width for width in widths], *rows]:
        print(f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |")
    print()


def print_tables(results: dict[str, Timings], targets: dict[str, Target]) -> None:
    rows: list[list[str]] = []
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for workload, timings in results.items():
        best, target = {library: min(samples) for library, samples in timings.items()}, targets[workload]
        rows.append(
            [workload, microseconds(best[OURS]), microseconds(statistics.median(timings[OURS])), "", "", "", ""]
        )
        if peer := fastest_peer(workload, best):
            ratio = groups[target.group][workload] = best[peer] / best[OURS]
            verdict = f"{target.ratio:g}{'' if ratio >= target.ratio else ' missed'}"
            rows[-1][3:] = [peer, microseconds(best[peer]), f"{ratio:.2f}", verdict]
    print_rows(["workload", "ours", "our median", "fastest peer", "its time", "ratio", "target"], rows)

    def summary(ratios: dict[str, float]) -> list[str]:
        worst = min(ratios, key=ratios.__getitem__)
        middles = (statistics.median(ratios.values()), statistics.geometric_mean(ratios.values()))
        return [str(len(ratios)), *(f"{middle:.2f}" for middle in middles), f"{ratios[worst]:.2f} ({worst})"]

    print_rows(
        ["group", "rows", "median", "geometric mean", "worst"],
        [[name, *summary(ratios)] for name, ratios in groups.items()],
    )
    print("Microseconds, best sample. A ratio is the fastest peer's time over ours.")


def best_time(worker: Worker, workload: str, count: int) -> float:
    worker.ask(f"setup {workload}")
    return min(worker.time(count) for _ in range(15))


def print_limits(workers: dict[str, Worker], cores: int) -> None:
    if limit := workers.get("limit"):
        peak, bandwidth = cores * 2**25 / best_time(limit, "peak", 20), 2**29 / best_time(limit, "bandwidth", 1)
        print(f"The machine: {peak / 1e3:.0f} GFLOP/s in f32, and {bandwidth / 1e3:.0f} GB/s read from memory.")
    # Many short turns, since the host's other load changes by the second.
    pairs = [[best_time(workers[OURS], f"{form}_attention", 1) for form in ("einsum", "matmul")] for _ in range(20)]
    einsum, matmul = map(min, zip(*pairs, strict=True))
    print(f"Attention's two products take {einsum / matmul:.2f} times as long by einsum! as by matmul.")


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


def read_targets() -> dict[str, Target]:
    with (BENCH / "targets.tsv").open() as file:
        return {
            row["workload"]: Target(float(row["target"]), row["group"]) for row in csv.DictReader(file, delimiter="\t")
        }


def fetch_models(workloads: list[str]) -> None:
    # gpu.py imports this module on machines that have no packages.
    from huggingface_hub import hf_hub_download

    for variable, model, prefix in MODELS:
        if variable not in os.environ and any(prefix in workload for workload in workloads):
            files = [hf_hub_download(model, name) for name in ["config.json", "model.safetensors"]]
            os.environ[variable] = str(Path(files[0]).parent)


def main() -> None:
    targets = read_targets()
    args = arguments(list(targets))
    cores = os.environ.get("SHAPEWISE_THREADS") or str(len(os.sched_getaffinity(0)))
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS", "MATMUL_NUM_THREADS"], cores))
    # With these, glibc keeps large freed blocks, as our own pool does. Page faults would slow some peers eightfold.
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(4 << 30))
    fetch_models(args.only)
    if args.mts:
        os.environ["BENCH_MTS"] = str(args.mts)
    workers = [Worker(library, args.square) for library in [OURS, *filter(None, args.peers)]]
    results = {}
    try:
        for workload in args.only:
            print(workload, end=" ", file=sys.stderr, flush=True)
            if timings := measure(workload, workers, args.samples):
                results[workload] = timings
        print(file=sys.stderr)
        print_tables(results, targets)
        if args.tsv:
            write_tsv(args.tsv, results)
        print_limits({worker.library: worker for worker in workers}, int(cores))
    finally:
        for worker in workers:
            worker.process.kill()


if __name__ == "__main__":
    main()
