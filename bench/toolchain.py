"""Builds the contenders' C, each library once and only when a row needs it."""

import ctypes
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from workload import BENCH, Kernel

CC = shlex.split(os.environ.get("CC") or "cc")
ALL_TARGETS = "c,avx2,avx512"
CPU_INFO = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
HAS_AVX2, HAS_AVX512 = " avx2" in CPU_INFO, " avx512vl" in CPU_INFO
# GCC otherwise keeps to 256 bits on Intel's AVX-512 CPUs, which would flatter ckgen.
NATIVE = ("-O3", "-march=native", *(["-mprefer-vector-width=512"] if HAS_AVX512 else []))
HASWELL = ("-O3", "-march=haswell")

Address = int  # of a C function


class Failure(Exception):
    """A contender did not build, or gave a wrong result."""


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise Failure(f"{shlex.join(map(str, command))} ended with status {done.returncode}\n{done.stderr.strip()}")
    return done.stdout


def address(library: ctypes.CDLL, symbol: str) -> Address | None:
    return ctypes.cast(library[symbol], ctypes.c_void_p).value if hasattr(library, symbol) else None


class Toolchain:
    def __init__(self, ckgen: str | Path, folder: Path) -> None:
        self.ckgen, self.folder = ckgen, folder
        self.libraries: dict[tuple[Path, tuple[str, ...]], ctypes.CDLL] = {}

    def library(self, source: Path, *flags: str) -> ctypes.CDLL:
        if (source, flags) not in self.libraries:
            stem = self.folder / f"library{len(self.libraries)}"
            run(*CC, "-c", "-fPIC", *flags, source, "-o", f"{stem}.o")
            # The flags stay off the link line, where -ffast-math would flush subnormals for every contender.
            run(*CC, "-shared", f"{stem}.o", "-o", f"{stem}.so", "-lm")
            self.libraries[source, flags] = ctypes.CDLL(f"{stem}.so")
        return self.libraries[source, flags]

    def generated(self, kernel: Kernel, targets: str = ALL_TARGETS, suffix: str = "") -> Address | None:
        source = self.folder / targets / kernel.name / f"{kernel.spec.stem}.c"
        if not source.exists():
            run(self.ckgen, kernel.spec, "-k", kernel.name, "-t", targets, "-o", source.parent)
        return address(self.library(source, "-O2"), f"ck_{kernel.name}{suffix}")

    def hand(self, kernel: Kernel) -> Address | None:
        return address(self.library(BENCH / "hand.c", *NATIVE), f"hand_{kernel.name}") if HAS_AVX512 else None

    def plain(self, kernel: Kernel, file: str = "plain.c", flags: Sequence[str] = NATIVE) -> Address | None:
        return address(self.library(BENCH / file, *flags, "-ffast-math", "-fopenmp-simd"), f"plain_{kernel.name}")
