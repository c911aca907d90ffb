"""Builds the contenders' C, each library once and only when a row needs it."""

import ctypes
import mmap
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from workload import BENCH, Kernel

CC = shlex.split(os.environ.get("CC") or "cc")
IS_ARM = platform.machine() in ("aarch64", "arm64")
ALL_TARGETS = "c,neon" if IS_ARM else "c,avx2,avx512"
COUNTER = os.environ.get("CKGEN_COUNTER")  # see counter.c
TIME_UNIT = "1,000 instructions" if COUNTER else "µs"
CPU_INFO = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() and not IS_ARM else ""
HAS_AVX2, HAS_AVX512 = " avx2" in CPU_INFO, " avx512vl" in CPU_INFO
# GCC otherwise keeps to 256 bits on Intel's AVX-512 CPUs, which would flatter ckgen.
NATIVE = ("-O3",) if IS_ARM else ("-O3", "-march=native", *(["-mprefer-vector-width=512"] if HAS_AVX512 else []))
BEST_TARGET = "neon" if IS_ARM else "avx512" if HAS_AVX512 else "avx2" if HAS_AVX2 else "c"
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

    @cached_property
    def timer(self) -> ctypes.CDLL:
        timer = self.library(BENCH / "timer.c", "-O2")
        timer.now.restype = timer.repeat.restype = ctypes.c_double
        timer.repeat.argtypes = [ctypes.c_void_p, ctypes.c_float, ctypes.c_void_p, ctypes.c_int64]
        if COUNTER:
            with open(COUNTER, "r+b") as file:
                self.count = ctypes.c_uint64.from_buffer(mmap.mmap(file.fileno(), 0))
            ctypes.c_void_p.in_dll(timer, "instructions").value = ctypes.addressof(self.count)
        return timer

    def generated(self, kernel: Kernel, targets: str = ALL_TARGETS, suffix: str = "") -> Address | None:
        source = self.folder / targets / kernel.name / f"{kernel.spec.stem}.c"
        if not source.exists():
            run(self.ckgen, kernel.spec, "-k", kernel.name, "-t", targets, "-o", source.parent)
        return address(self.library(source, "-O2"), f"ck_{kernel.name}{suffix}")

    def hand(self, kernel: Kernel) -> Address | None:
        return address(self.library(BENCH / "hand.c", *NATIVE), f"hand_{kernel.name}") if HAS_AVX512 else None

    def plain(self, kernel: Kernel, file: str = "plain.c", flags: Sequence[str] = NATIVE) -> Address | None:
        return address(self.library(BENCH / file, *flags, "-ffast-math", "-fopenmp-simd"), f"plain_{kernel.name}")
