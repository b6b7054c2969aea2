"""Writes the files beside it with NumPy, ml_dtypes and safetensors, for tests/core/file_kinds.rs."""

from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

HERE = Path(__file__).parent
REAL = np.array([[1.5, -2.0, 3e9], [0.0, np.inf, 2.0**-100]])
COMPLEX = np.arange(6).reshape(2, 3) * (1 - 0.5j) - 1j
EVERY_BYTE = np.arange(256, dtype=np.uint8)

np.save(HERE / "bfloat16.npy", REAL.astype(ml_dtypes.bfloat16))
np.save(HERE / "float8_e5m2.npy", EVERY_BYTE.view(ml_dtypes.float8_e5m2))
np.savez_compressed(
    HERE / "mixed.npz",
    bfloat16=np.asfortranarray(REAL.astype(ml_dtypes.bfloat16)),
    complex64=COMPLEX.astype(np.complex64),
    complex128=np.asfortranarray(COMPLEX.astype(">c16")),
    raw=np.zeros(2, "V2"),
)
save_file({"z": COMPLEX.astype(np.complex64), "x": np.array([3, 7], np.uint8)}, HERE / "complex.safetensors")

# Every value of each type, and beside it what ml_dtypes says that it is.
float8 = {}
for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"):
    float8[name] = EVERY_BYTE.view(getattr(ml_dtypes, f"float8_{name}"))
    float8[f"{name}.f32"] = float8[name].astype(np.float32)
save_file(float8, HERE / "float8.safetensors")
