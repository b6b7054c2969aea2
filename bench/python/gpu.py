"""Times the workloads on GPU 0, beside the driver's copy, bare cuBLAS, and PyTorch if it can use that GPU."""

import argparse
import csv
import os
import subprocess
import sys

from compare import BENCH, OURS, Worker, measure, microseconds

# The arrays of `side * side` floats that each reads or writes. It must reach this share of the copy's bandwidth.
STREAMS = {"mul_16m": 3, "chain_fused": 5}
SHARE_OF_COPY = 0.85
# The other library's time over ours.
TARGETS = {("chain_fused", "pytorch"): 2.0, ("chain_grad", "pytorch"): 2.0, ("matmul", "bare"): 1 / 1.05}


def has_pytorch() -> bool:
    probe = "import torch; assert torch.cuda.device_count(); torch.ones(1, device='cuda').item()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True, check=False).returncode == 0


def best_times(workload: str, libraries: list[str], side: int, samples: int) -> dict[str, float]:
    workers = [Worker(library, [str(side)] * 2) for library in libraries]
    try:
        if workload == "copy":
            workers[0].ask("setup copy")
            return {"bare": min(workers[0].time(20) for _ in range(samples))}
        return {library: min(times) for library, times in measure(workload, workers, samples).items()}
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.wait()


def verdict(ratio: float, target: float | None) -> str:
    return f"{ratio:.2f}" + (f" (target {target:.2f}{'' if ratio >= target else ', missed'})" if target else "")


def main() -> None:
    with (BENCH / "targets.tsv").open() as file:
        workloads = [row["workload"] for row in csv.DictReader(file, delimiter="\t")]
    parser = argparse.ArgumentParser(prog="bench/run --device cuda", description=__doc__)
    parser.add_argument("--device", choices=["cuda"])
    parser.add_argument("--only", type=lambda text: text.split(","), default=workloads, metavar="A,B")
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument(
        "--side", type=int, default=8192, help="of a square, a multiple of 16; 8192 gives 2^26 elements"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.only if name not in workloads]:
        parser.error(f"no workload {unknown[0]}; there are {', '.join(workloads)}")
    if args.side < 16 or args.side % 16 or args.samples < 1:
        parser.error("the side must be a positive multiple of 16, and there must be a sample")
    os.environ["BENCH_DEVICE"] = "cuda"

    copy = best_times("copy", ["bare"], args.side, args.samples)["bare"]
    print(f"Copy bandwidth, read plus written: {8 * args.side**2 / copy / 1e3:,.1f} GB/s")
    peers = ["pytorch"] if has_pytorch() else []
    if not peers:
        print("This Python has no PyTorch that can use the GPU.")
    print("\n| workload | microseconds | share of copy bandwidth | bare cuBLAS over ours | PyTorch over ours |")
    print("|---|--:|--:|--:|--:|", flush=True)
    for workload in args.only:
        # `mul_16m` is sixteen squares.
        side = args.side // 4 if workload == "mul_16m" else args.side
        if best := best_times(workload, [OURS, "bare", *peers], side, args.samples):
            share = verdict(STREAMS[workload] / 2 * copy / best[OURS], SHARE_OF_COPY) if workload in STREAMS else ""
            ratios = [
                verdict(best[other] / best[OURS], TARGETS.get((workload, other))) if other in best else ""
                for other in ["bare", "pytorch"]
            ]
            print(f"| {' | '.join([workload, microseconds(best[OURS]), share, *ratios])} |", flush=True)


if __name__ == "__main__":
    main()
