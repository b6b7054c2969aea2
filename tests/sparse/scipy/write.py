"""Writes the files beside it with SciPy. tests/sparse/scipy.rs has the same matrix."""

from pathlib import Path

import numpy as np
from scipy import sparse

HERE = Path(__file__).parent
DENSE = np.array([[0, 2, 0, 3], [0, 0, 0, 0], [4, 0, 0, 5]], dtype=np.float64)
COMPLEX = DENSE + 1j * np.eye(3, 4)

FILES = {
    "coo": sparse.coo_matrix(DENSE),
    "csr": sparse.csr_array(DENSE),
    "csc": sparse.csc_matrix(DENSE),
    "dia": sparse.dia_array(DENSE),
    # Its data is too short for the last column, has a zero, and has values outside the matrix.
    "dia_ragged": sparse.dia_array((np.array([[1.0, 2, 0], [4, 5, 6], [7, 8, 9]]), [0, -2, 1]), shape=(3, 4)),
    "bsr": sparse.bsr_array(DENSE, blocksize=(3, 2)),
    "bsr_rows": sparse.bsr_matrix(DENSE, blocksize=(1, 2)),
    **{f"complex_{form}": sparse.coo_array(COMPLEX).asformat(form) for form in ("coo", "csr", "csc", "dia", "bsr")},
    "csr_vector": sparse.csr_array(DENSE.ravel().astype(np.float32)),
    "coo_rank3": sparse.coo_array(DENSE.reshape(3, 2, 2).astype(np.int64)),
    "coo_wide": sparse.coo_array(([1.0, 2.0], ([0, 0], [2**40 - 1, 2**40 - 1])), shape=(1, 2**40)),
}

for name, matrix in FILES.items():
    sparse.save_npz(HERE / f"{name}.npz", matrix, compressed=name != "csc")
