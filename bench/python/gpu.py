"""Times the workloads on GPU 0, beside the driver's copy, bare cuBLAS, and PyTorch if it can use that GPU."""

import argparse
import os
import subprocess
import sys

from compare import OURS, Worker, measure, microseconds

# Those of the CPU's benchmark that a larger square or the weights alone make large enough.
SHARED = """mul_16 mul_1m mul_row mul_transposed mul_f16 exp gelu softmax sum_axis0 sum_axis1 var_axis1 cumsum_axis1
sort topk chain_fused chain_grad matmul linear_1 linear_bf16"""
LARGE = "layer_norm attention conv depthwise max_pool gpt2_token gpt2_step resnet18_step"
WORKLOADS = [*SHARED.split(), *(f"large_{name}_{dtype}" for name in LARGE.split() for dtype in ["f32", "bf16"])]
# The arrays of `side * side` floats that each reads or writes. It must reach this share of the copy's bandwidth.
STREAMS = {"mul_1m": 3, "chain_fused": 5}
SHARE_OF_COPY = 0.85
# The other library's time over ours.
TARGETS = {("chain_fused", "pytorch"): 2.0, ("chain_grad", "pytorch"): 2.0, ("matmul", "bare"): 1 / 1.05}


def has_pytorch() -> bool:
    probe = "import torch; assert torch.cuda.device_count(); torch.ones(1, device='cuda').item()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True, check=False).returncode == 0


def verdict(ratio: float, target: float | None) -> str:
    return f"{ratio:.2f}" + (f" (target {target:.2f}{'' if ratio >= target else ', missed'})" if target else "")


def report(workers: list[Worker], workloads: list[str], side: int, samples: int) -> None:
    workers[1].ask("setup copy")
    copy = min(workers[1].time(20) for _ in range(samples))
    print(f"Copy bandwidth, read plus written: {8 * side**2 / copy / 1e3:,.1f} GB/s")
    print("\n| workload | microseconds | share of copy bandwidth | bare cuBLAS over ours | PyTorch over ours |")
    print("|---|--:|--:|--:|--:|", flush=True)
    failures = []
    for workload in workloads:
        # A machine with a GPU is dear, so a result that differs does not stop the later rows.
        try:
            best = {library: min(times) for library, times in measure(workload, workers, samples).items()}
        except SystemExit as failure:
            failures.append(str(failure))
            continue
        if not best:
            failures.append(f"there is no workload {workload}")
            continue
        share = verdict(STREAMS[workload] / 2 * copy / best[OURS], SHARE_OF_COPY) if workload in STREAMS else ""
        ratios = [
            verdict(best[other] / best[OURS], TARGETS.get((workload, other))) if other in best else ""
            for other in ["bare", "pytorch"]
        ]
        print(f"| {' | '.join([workload, microseconds(best[OURS]), share, *ratios])} |", flush=True)
    if failures:
        sys.exit("\n".join(failures))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --device cuda", description=__doc__)
    parser.add_argument("--device", choices=["cuda"])
    parser.add_argument("--only", type=lambda text: text.split(","), default=WORKLOADS, metavar="A,B")
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument(
        "--side", type=int, default=8192, help="of a square, a multiple of 16; 8192 gives 2^26 elements"
    )
    args = parser.parse_args()
    if args.side < 16 or args.side % 16 or args.samples < 1:
        parser.error("the side must be a positive multiple of 16, and there must be a sample")
    os.environ["BENCH_DEVICE"] = "cuda"

    libraries = [OURS, "bare", "pytorch"] if has_pytorch() else [OURS, "bare"]
    if "pytorch" not in libraries:
        print("This Python has no PyTorch that can use the GPU.")
    workers = [Worker(library, [str(args.side)] * 2) for library in libraries]
    try:
        report(workers, args.only, args.side, args.samples)
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.wait()


if __name__ == "__main__":
    main()
