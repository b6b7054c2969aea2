"""Compiles SOURCES/*.cu for sm_80 and sm_90 into CUBINS, unless they are there, with the NVRTC on the library path.

The first line of a source is a comment that holds the options which the crate asked for.
"""

import argparse
import ctypes
import hashlib
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ARCHITECTURES = [b"sm_80", b"sm_90"]
NARROW = b"typedef int Offset;\ntypedef unsigned int Index;\n"
WIDE = b"typedef long long Offset;\ntypedef unsigned long long Index;\n"
ELF_MACHINE_CUDA = 190
# What sets a kernel apart from others of its template: types, constants, and a formula's primitives and accesses.
PARTS = re.compile(rb"typedef \w+ \w+;|[A-Z_]{5,} = \w+|PASS = \d|Reducer = \w+|v\d+ = \w+|(?:read|write)<\w+>\(all")
COUNTS = (b"ARRAYS", b"NUMBERS")

nvrtc = ctypes.CDLL("libnvrtc.so.13")


def fetch(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    room = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, room)
    return room.raw


def compile_to(cubin: Path, name: str, source: bytes) -> str:
    """Returns NVRTC's complaint, if it has one. A warning counts."""
    options = source.partition(b"\n")[0].split()[1:]
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name.encode(), 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log, image = fetch(program, "ProgramLog").rstrip(b"\0").decode(), fetch(program, "CUBIN")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if status != 0 or log or int.from_bytes(image[18:20], "little") != ELF_MACHINE_CUDA:
        return f"{name} with {options[0].decode()}: status {status}\n{log}"
    cubin.write_bytes(image)
    return ""


def template(source: bytes) -> bytes:
    return bytes(re.findall(rb"\n(?:KERNEL|TILED) .*", source)[-1])


def parts_of(source: bytes) -> set[tuple[bytes, ...]]:
    """A primitive is new in each compute type, and any other part in each template."""
    own, compute = template(source), re.findall(rb"typedef (\w+) C;", source)
    found = [part for part in PARTS.findall(source) if not part.startswith(COUNTS)]
    return {(part.split()[-1], *compute) if part.startswith(b"v") else (part, own) for part in found}


def covering(sources: list[bytes]) -> list[bytes]:
    """A few of the sources, which together have every part of all."""
    parts = {source: parts_of(source) for source in sources}
    chosen, missing = [], set().union(*parts.values())
    while missing:
        chosen.append(max(parts, key=lambda source: len(parts[source] & missing)))
        missing -= parts[chosen[-1]]
    return chosen


def kernels(folder: Path, every_one: bool) -> dict[bytes, str]:
    """Each source with its name, and one of each template again with 64-bit indices, which few tests reach."""
    found = {path.read_bytes(): str(path) for path in sorted(folder.glob("*.cu"))}
    if not every_one:
        found = {source: found[source] for source in covering(list(found))}
    by_kind = {template(source): source for source in found if NARROW in source}
    if not by_kind:
        sys.exit(f"{folder} has no kernels with 32-bit indices")
    found |= {source.replace(NARROW, WIDE): f"{found[source]} (64-bit)" for source in by_kind.values()}
    return {
        re.sub(rb"sm_\d+", architecture, source, count=1): name
        for source, name in found.items()
        for architecture in ARCHITECTURES
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("cubins", type=Path)
    parser.add_argument("--all", action="store_true", help="compile every source, and not only a covering set")
    args = parser.parse_args()
    args.cubins.mkdir(exist_ok=True)

    start, wanted = time.monotonic(), kernels(args.sources, args.all)
    paths = {source: args.cubins / f"{hashlib.sha256(source).hexdigest()}.cubin" for source in wanted}
    new = [source for source in wanted if not paths[source].exists()]
    with ProcessPoolExecutor() as pool:
        results = pool.map(compile_to, [paths[s] for s in new], [wanted[s] for s in new], new)
        complaints = [complaint for complaint in results if complaint]
    for complaint in complaints[:10]:
        print(complaint)

    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    print(
        f"NVRTC {major.value}.{minor.value}, {b' and '.join(ARCHITECTURES).decode()}: "
        f"{len(wanted) - len(complaints)} cubins made ({len(wanted) - len(new)} of them earlier), "
        f"{len(complaints)} failed, in {time.monotonic() - start:.0f} s"
    )
    sys.exit(1 if complaints else 0)


if __name__ == "__main__":
    main()
