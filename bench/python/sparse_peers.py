"""The sparse workloads in SciPy and PyTorch. Each gets its matrix in its fastest form, built beforehand."""

import warnings

import numpy as np
from case import Case, numbers
from scipy import sparse


def matrix(size: int, nnz: int, salt: int) -> sparse.coo_array:
    """A square matrix with the first `nnz` distinct positions of SplitMix64. src/ours/sparse.rs has the same."""
    state = np.arange(1, 2 * nnz, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt)
    hashes = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ hashes >> 27) * np.uint64(0x94D049BB133111EB)
    draws = (hashes ^ hashes >> 31) % np.uint64(size * size)
    firsts = np.sort(np.unique(draws, return_index=True)[1])[:nnz]
    rows, cols = np.divmod(np.sort(draws[firsts]), size)
    return sparse.coo_array((numbers(nnz, salt), (rows.astype(np.int32), cols.astype(np.int32))), shape=(size, size))


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    if workload == "sparse_kron" and library == "scipy":
        a, b = (matrix(1_000, 2_000, salt) for salt in range(2))
        return Case(lambda: sparse.kron(a, b, format="coo"), lambda result: result @ numbers(1_000_000, 2))
    if workload != "sparse_matmul":
        return None
    csr, x = matrix(100_000, 1_000_000, 0).tocsr(), numbers(100_000 * 32, 1).reshape(-1, 32)
    if library == "scipy":
        return Case(lambda: csr @ x, np.asarray)

    import torch

    with warnings.catch_warnings(action="ignore"):
        starts, columns, values = map(torch.tensor, (csr.indptr, csr.indices, csr.data))
        left = torch.sparse_csr_tensor(starts, columns, values, size=csr.shape)
    right = torch.tensor(x)
    return Case(lambda: left @ right, lambda result: result.numpy())
