"""One workload's data, on which each contender is checked before it is timed."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np
from toolchain import Address, Failure, Toolchain
from workload import Array, Arrays, Workload

Timer = Callable[[int], float]  # from a number of calls to seconds a call
PAGE, ARGUMENT_WORDS = 4096, 20  # the second as in timer.c


def placed(array: Array, slot: int, aligned: bool) -> Array:
    """A copy on a cache line, or one element past it. Slots start at different offsets, to spread over cache sets."""
    raw = np.empty(array.nbytes + 2 * PAGE, np.uint8)
    start = -raw.ctypes.data % PAGE + 192 * slot + (0 if aligned else array.itemsize)
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Trial:
    """All C contenders use the same buffers, so none is luckier in its addresses."""

    def __init__(self, toolchain: Toolchain, workload: Workload, aligned: bool = True) -> None:
        kernel = self.kernel = workload.kernel
        self.sizes = workload.sizes
        self.given = kernel.inputs(np.random.default_rng(0), *workload.sizes)
        wide = {name: x.astype(np.float64 if x.dtype.kind == "f" else np.int64) for name, x in self.given.items()}
        self.wanted = kernel.reference(**wide)
        real = next(x.dtype for x in self.given.values() if x.ndim and x.dtype.kind == "f")
        # Outputs start wrong, so that an element left unwritten is noticed.
        spoiled = {
            name: np.full(y.shape, np.nan, real) if y.dtype.kind == "f" else ~y for name, y in self.wanted.items()
        }
        self.start = spoiled | self.given
        tensors = [name for name in kernel.parameters.split() if self.start[name].ndim]
        self.buffers = {name: placed(self.start[name], slot, aligned) for slot, name in enumerate(tensors)}
        self.scalar = next((float(x) for x in self.given.values() if not x.ndim), 0.0)
        self.repeat = toolchain.timer.repeat

    def check(self, contender: str, results: Arrays) -> None:
        for name, wanted in self.wanted.items():
            got, wanted = results[name], wanted.astype(np.float64, copy=False)
            if got.shape != wanted.shape:
                raise Failure(f"{contender}: {name} has the shape {got.shape}, not {wanted.shape}")
            # Where terms cancel, the error is in proportion to a typical element.
            good = np.abs(got - wanted) <= self.kernel.tolerance * (np.abs(wanted) + np.sqrt(np.mean(wanted**2)))
            if not good.all():
                at = tuple(np.argwhere(~good)[0].tolist())
                raise Failure(f"{contender}: {name}{list(at)} is {got[at]:.9g}, not {wanted[at]:.9g}")

    def timer(self, contender: str, function: Address | None, order: str = "") -> Timer:
        """`order` names the parameters, if the contender takes them in another order than the kernel."""
        if function is None:
            raise Failure(f"{contender} has no {self.kernel.name}")
        addresses = [self.buffers[name].ctypes.data for name in order.split() or self.buffers]
        words = (ctypes.c_int64 * ARGUMENT_WORDS)(*addresses, *self.sizes)
        return self.checked(contender, partial(self.repeat, function, self.scalar, words))

    def checked(self, contender: str, repeat: Timer) -> Timer:
        """`repeat` runs on this trial's buffers, and gives a negative time if a call fails."""

        def seconds(calls: int) -> float:
            taken = repeat(calls)
            if taken < 0:
                raise Failure(f"{contender} returned an error")
            return taken

        for name in self.wanted:
            self.buffers[name][...] = self.start[name]
        seconds(1)
        self.check(contender, self.buffers)
        return seconds
