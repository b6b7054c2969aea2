"""Checks that metatensor reads the files that shapewise writes, and finds in them what it computes itself."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import metatensor
import numpy as np
from metatensor import Labels, TensorBlock, TensorMap


def divided(program: Path, a: TensorMap, b: TensorMap | float) -> TensorMap:
    """`a / b` by the example program."""
    with tempfile.TemporaryDirectory() as folder:
        a_path, b_path, out = (f"{folder}/{name}.mts" for name in ("a", "b", "out"))
        metatensor.save(a_path, a)
        if isinstance(b, TensorMap):
            metatensor.save(b_path, b)
        divisor = b_path if isinstance(b, TensorMap) else str(b)
        subprocess.run([program, a_path, divisor, out], check=True, stdout=subprocess.DEVNULL)
        return metatensor.load(out)


def require_same(got: TensorBlock, want: TensorBlock) -> None:
    """metatensor's own comparison refuses gradients of gradients."""
    assert (got.samples, got.components, got.properties) == (want.samples, want.components, want.properties)
    np.testing.assert_array_equal(np.asarray(got.values), np.asarray(want.values), strict=True)
    assert sorted(got.gradients_list()) == sorted(want.gradients_list())
    for parameter, gradient in want.gradients():
        require_same(got.gradient(parameter), gradient)


def nested_map(dtype: type, scale: float) -> TensorMap:
    """What the real files lack: info, an empty block, and a gradient of a gradient."""

    def block(name: str, rows: int, *components: str) -> TensorBlock:
        shape = (rows, *[3] * len(components), 2)
        values: np.ndarray = (np.arange(np.prod(shape)).reshape(shape) * scale).astype(dtype)
        axes = [Labels.range(component, 3) for component in components]
        return TensorBlock(values, Labels.range(name, rows), axes, Labels.range("n", 2))

    blocks = []
    for rows in (2, 0):
        gradient = block("sample", rows, "xyz")
        gradient.add_gradient("positions", block("sample", rows, "xyz_2", "xyz"))
        blocks.append(block("atom", rows))
        blocks[-1].add_gradient("positions", gradient)
    tensor = TensorMap(Labels.range("species", 2), blocks)
    tensor.set_info("unit", 'Å "squared"\n')
    return tensor


def check_generated(program: Path) -> None:
    for dtype in (np.float64, np.float32, np.float16):
        got, want = divided(program, nested_map(dtype, 1), 4.0), nested_map(dtype, 0.25)
        assert (got.keys, got.info()) == (want.keys, want.info())
        for pair in zip(got, want, strict=True):
            require_same(*pair)
    print("nested gradients, empty blocks and info: read back in f64, f32 and f16")


def check_real(program: Path, folder: Path, rewritten: Path) -> None:
    listed = json.loads((folder / "expected.json").read_text())
    for name in listed["tensor_maps"]:
        a = metatensor.load(folder / name)
        b = metatensor.sort(metatensor.add(metatensor.multiply(a, a), 1.0), axes="keys", descending=True)
        # The two order the quotient rule's operations differently, so its last digits differ.
        metatensor.allclose_raise(divided(program, a, b), metatensor.divide(a, b), rtol=1e-13, atol=1e-15)
        metatensor.equal_raise(divided(program, a, -2.5), metatensor.divide(a, -2.5))
        for how in ("stored", "deflated"):
            metatensor.equal_raise(metatensor.load(rewritten / how / name), a)
        print(f"{name}: equal to metatensor's divide, and read back stored and deflated")
    for name in listed["blocks"]:
        for how in ("stored", "deflated"):
            require_same(metatensor.load_block(rewritten / how / name), metatensor.load_block(folder / name))
        print(f"{name}: read back stored and deflated")
    for name in listed["labels"]:
        assert metatensor.load_labels(rewritten / "stored" / name) == metatensor.load_labels(folder / name)
        print(f"{name}: read back")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built labelled_divide example")
    parser.add_argument(
        "--real",
        type=Path,
        nargs=2,
        metavar=("FOLDER", "REWRITTEN"),
        help="the real files, and where the test real_files_give_their_sums wrote them back",
    )
    args = parser.parse_args()
    check_generated(args.program)
    if args.real:
        check_real(args.program, *args.real)


if __name__ == "__main__":
    main()
