"""Writes src/device/cpu/simd/math/tables.rs, the constants of the vector math functions.

Run from the repository root, with mpmath installed: python tools/fit_polynomials.py && cargo fmt
"""

import struct
import textwrap
from collections.abc import Callable
from pathlib import Path

from mpmath import mp, mpf

mp.dps = 80
Function = Callable[[mpf], mpf]


def literal(value: mpf, rust_type: str) -> str:
    """The shortest text that reads back as `value` rounded to the type."""
    if rust_type == "f64":
        return repr(float(value))
    packed = struct.pack("f", float(value))
    rounded = struct.unpack("f", packed)[0]
    texts = (repr(float(f"{rounded:.{digits}e}")) for digits in range(9))
    return next(text for text in texts if struct.pack("f", float(text)) == packed)


def split(value: mpf, bits: int, parts: int) -> list[mpf]:
    """Terms that sum to `value`. All but the last have only `bits` bits, so small multiples of them are exact."""
    terms = []
    for _ in range(parts - 1):
        with mp.workprec(bits):
            head = +value
        terms.append(head)
        value -= head
    return [*terms, value]


def fit(function: Function, low: float, high: float, terms: int) -> list[mpf]:
    """Interpolation at Chebyshev nodes, which is within a bit of the best fit. Highest power first."""
    nodes = [(low + high) / 2 + (high - low) / 2 * mp.cospi((k + mpf(0.5)) / terms) + mpf(1e-20) for k in range(terms)]
    powers = mp.matrix([[node**power for power in reversed(range(terms))] for node in nodes])
    return list(mp.lu_solve(powers, mp.matrix([function(node) for node in nodes])))


def normal_tail(u: mpf) -> mpf:
    """The normal distribution's upper tail at x, times (x + 4) exp(x^2 / 2), where u = (x - 4) / (x + 4)."""
    x = 4 * (1 + u) / (1 - u)
    return mp.ncdf(-x) * (x + 4) * mp.exp(x**2 / 2)


def normal_piece(piece: int) -> list[mpf]:
    """The normal distribution's upper tail, by the distance from `piece` quarters."""
    return fit(lambda distance: mp.ncdf(-mpf(piece) / 4 - distance), -0.125, 0.125, 9)


def tables(single: bool) -> dict[str, list[mpf]]:
    def pick(for_f32: int, for_f64: int) -> int:
        return for_f32 if single else for_f64

    erf_limit = pick(4, 6)
    return {
        "LN_2_PARTS": split(mp.ln2, pick(15, 40), 2),
        "HALF_PI_PARTS": split(mp.pi / 2, pick(11, 33), pick(5, 4)),
        "EXP": fit(lambda r: (mp.expm1(r) - r) / r**2, -0.347, 0.347, pick(5, 11)),
        "LN": fit(lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z, 0, 0.0295, pick(3, 7)),
        "SIN": fit(lambda z: (mp.sin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, 0.62, pick(4, 7)),
        "COS": fit(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, 0, 0.62, pick(4, 7)),
        "ATAN": fit(lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, 0.1717, pick(5, 11)),
        "ERF_NEAR": fit(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, 0, 1, pick(7, 13)),
        "ERF_FAR": fit(lambda t: mp.ln(mp.erfc(t + 1)), 0, erf_limit - 1, pick(10, 27)),
        "NORMAL_TAIL": fit(normal_tail, -1, 0.6 if single else 0.82, pick(10, 23)),
    }


def main() -> None:
    lines = [
        "//! Written by `tools/fit_polynomials.py`. Polynomials list their highest power first.",
        '#![allow(clippy::approx_constant, reason = "the first part of a split constant is near the whole")]',
        "use super::Tables;",
    ]
    for rust_type in ("f32", "f64"):
        lines += ["", f"impl Tables for {rust_type} {{"]
        for name, values in tables(rust_type == "f32").items():
            lines.append(f"const {name}: &[Self] = &[{', '.join(literal(value, rust_type) for value in values)}];")
        lines.append("}")
    lines += ["", "/// A row per power, and a column per piece.", '#[cfg(target_arch = "x86_64")]', "#[rustfmt::skip]"]
    lines.append("pub(in crate::device::cpu) const NORMAL_PIECES: [[f32; 32]; 9] = [")
    for row in zip(*map(normal_piece, range(32)), strict=True):
        text = f"[{', '.join(literal(value, 'f32') for value in row)}],"
        lines += textwrap.wrap(text, 120, initial_indent="    ", subsequent_indent="     ", break_on_hyphens=False)
    lines.append("];")
    Path("src/device/cpu/simd/math/tables.rs").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
