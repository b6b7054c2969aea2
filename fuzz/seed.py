"""Fills fuzz/corpus with the files of the test suite, in the form that each target takes."""

import base64
import hashlib
import io
import json
import zipfile
from pathlib import Path

FUZZ = Path(__file__).resolve().parent
TESTS = FUZZ.parent / "tests"


def members(file: bytes) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            return b"@@@@".join(name.encode() + b"\n" + archive.read(name) for name in archive.namelist())
    except zipfile.BadZipFile:
        return file


def add(target: str, file: bytes) -> None:
    folder = FUZZ / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(file).hexdigest()).write_bytes(members(file) if target in ("mts", "scipy") else file)


for line in (TESTS / "reference/cases/files.jsonl").read_text().splitlines():
    case = json.loads(line)
    if case["op"].startswith("read_"):
        add(case["op"].split("_")[1], base64.b64decode(case["inputs"][0]["base64"]))
for path in (TESTS / "sparse/scipy").glob("*.npz"):
    add("scipy", path.read_bytes())
for pattern in [
    "ij,jk->ik",
    "... i, i -> ...",
    "ii->i",
    "b (h n) -> b h n",
    "a b -> (b a) 1",
    "a -> a m",
    "(a n) -> a",
]:
    add("pattern", b"\x02\x00\x02\x00" + pattern.encode())
add("shard_index", b'{"metadata": {"total_size": 8}, "weight_map": {"x": "a", "y": "./b"}}')
for dtype, shape, data in [("i32", [2, 1], [1, 2]), ("f32", [1, 2], [0.5, 1e3]), ("bool", [], [True])]:
    add("serde", json.dumps({"dtype": dtype, "shape": shape, "data": data}).encode())
