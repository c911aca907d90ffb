"""What a benchmark is made of: a kernel with its inputs and reference, at given sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

BENCH = Path(__file__).resolve().parent
SPECS = BENCH.parent / "specs"

Array = NDArray[Any]
Arrays = dict[str, Array]
Random = np.random.Generator


@dataclass(frozen=True)
class Kernel:
    spec: Path
    name: str
    parameters: str  # in the order of the C signature
    sizes: str  # likewise
    inputs: Callable[..., Arrays]  # from a generator and the sizes; a scalar has no dimensions
    reference: Callable[..., Arrays]  # the outputs, from the inputs in float64 or int64
    tolerance: float = 2e-4  # loose enough for -ffast-math

    def at(self, note: str, *sizes: int) -> "Workload":
        return Workload(f"{self.name}/{note}", self, sizes)


@dataclass(frozen=True)
class Workload:
    name: str
    kernel: Kernel
    sizes: tuple[int, ...]

    def describe(self) -> str:
        return " ".join(f"{name}={size}" for name, size in zip(self.kernel.sizes.split(), self.sizes, strict=True))


def normal(random: Random, *shape: int, scale: float = 1, dtype: DTypeLike = np.float32) -> Array:
    return (random.standard_normal(shape) * scale).astype(dtype)


def uniform(random: Random, low: float, high: float, *shape: int) -> Array:
    return random.uniform(low, high, shape).astype(np.float32)
