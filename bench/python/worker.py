"""A Python library's side of the benchmark: `worker.py LIBRARY ROWS COLS`. It speaks the lines of src/main.rs."""

import importlib
import os
import sys
import time

from case import Case

# The modules that may have a workload for each library. Each has `setup(library, workload, rows, cols)`.
MODULES = {
    "jax": ["loops", "compiled", "jax_layers", "numerics"],
    "llama.cpp": ["llama_cpp"],
    "metatensor": ["metatensor_labelled"],
    "numpy": ["numpy_layers", "numerics"],
    "onnxruntime": ["torch_layers", "torch_published"],
    "pytorch": ["torch_dense", "torch_layers", "torch_models", "torch_published", "sparse_peers", "numerics"],
    "scipy": ["sparse_peers", "numerics"],
    "torch.compile": ["compiled", "torch_dense", "torch_layers", "torch_published"],
}
ON_GPU = ["torch_large", "torch_dense", "torch_layers"]


def main() -> None:
    library, rows, cols = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    on_gpu = os.environ.get("BENCH_DEVICE") == "cuda"
    # With this, XLA compiles a small loop as one function, which is up to 20 times as fast.
    small_loops = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {small_loops}".strip()
    modules = [importlib.import_module(name) for name in (ON_GPU if on_gpu else MODULES[library])]
    case: Case | None = None
    for line in sys.stdin:
        command, argument = line.split()
        if command == "setup":
            # After a few variants of one function, torch.compile would give up and run it eagerly.
            if library == "torch.compile":
                importlib.import_module("torch").compiler.reset()
            case = next(filter(None, (module.setup(library, argument, rows, cols) for module in modules)), None)
            print(case.summary() if case else "unsupported", flush=True)
        elif case:
            run, count, start = case.run, int(argument), time.perf_counter()
            for _ in range(count):
                run()
            if on_gpu:
                sys.modules["torch"].cuda.synchronize()
            print((time.perf_counter() - start) * 1e6 / count, flush=True)


if __name__ == "__main__":
    main()
