"""Sizes and inputs for a kernel, and the rule by which results agree."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np

from .model import REALS, WORK_LIMIT, evaluate

# As in .npy files, which hold bf16 as float32.
FILE_TYPES = {"f16": "f2", "bf16": "f4", "f32": "f4", "f64": "f8", "bool": "?", "i8": "i1", "u8": "u1"}
FILE_TYPES |= {"i16": "i2", "u16": "u2", "i32": "i4", "u32": "u4", "i64": "i8"}
SPACING = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-23, "f64": 2.0**-52}
GRADIENT_ROUNDINGS = 2048  # of the working type, as no bound on a gradient's error is worked out
AWKWARD = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 70, 129)
SPECIAL = (0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, 0.5, 2.5, 65504.0, 1e-7)


def memory_type(dtype):
    return np.dtype({"f16": "u2", "bf16": "u2", "bool": "u1"}.get(dtype, FILE_TYPES[dtype]))


def encode(values, dtype):
    if dtype == "bf16":
        return np.asarray(values.view("u4") >> 16).astype("u2")
    return values.view(memory_type(dtype))


def decode(values, dtype):
    if dtype == "bf16":
        return np.asarray(values.astype("u4") << 16, "u4").view("f4")
    return values.copy().view(FILE_TYPES[dtype])


def layout(record):
    rank = len(record.shape)
    return np.dtype(
        [(each.name, memory_type(each.dtype), tuple(map(int, each.shape[rank:]))) for each in record.fields]
    )


def as_bytes(tensor):
    """Records are u8 to the caller, with one more dimension."""
    return replace(tensor, dtype="u8", shape=(*tensor.shape, str(layout(tensor).itemsize))) if tensor.fields else tensor


def scatter_fields(kernel, results):
    """Gives each field of a record among the results under its own name."""
    for record in kernel.parameters():
        if results and record.fields and record.name in results:
            elements = np.ascontiguousarray(results.pop(record.name)).view(layout(record))[..., 0]
            results |= {each.name: decode(elements[each.name], each.dtype) for each in record.fields}
    return results


@dataclass(frozen=True)
class Case:
    sizes: dict
    seed: int
    nudged: int = 0  # how many roundings off its real inputs are

    def shape(self, tensor):
        return tuple(evaluate(dimension, self.sizes) for dimension in tensor.shape)

    def inputs(self, kernel):
        return {each.name: self.values(kernel, each) for each in kernel.parameters() if each.role != "out"}

    def values(self, kernel, tensor):
        if tensor.fields:
            elements = np.zeros(self.shape(tensor), layout(tensor))
            for each in tensor.fields:
                elements[each.name] = encode(self.values(kernel, each), each.dtype)
            return elements[..., None].view("u1")
        # Seeded by name, so that dropping one tensor leaves the others as they were.
        random = np.random.default_rng([self.seed, zlib.crc32(tensor.name.encode())])
        shape, dtype = self.shape(tensor), np.dtype(FILE_TYPES[tensor.dtype])
        if tensor.dtype == "bool":
            return np.asarray(random.random(shape) < 0.5)
        if tensor.dtype not in REALS:
            bound, limits = tensor.input_bound, np.iinfo(dtype)
            low, high = max(limits.min, -bound if bound > 70 else -2), min(limits.max, bound)
            values = random.integers(low, high, shape, dtype, endpoint=True)
            edges = random.choice(np.array([low, high, 0, 1, 2], dtype), shape)
            return np.where(random.random(shape) < 0.2, edges, values).astype(dtype)
        if not kernel.strict and not (kernel.gradient and tensor.dtype in ("f32", "f64")):
            return np.asarray(random.integers(-8, 9, shape) / 4, dtype)
        if not kernel.strict:
            values = random.uniform(-2, 2, shape)  # so that few lie on a kink
            return np.asarray(values * (1 + self.nudged * random.choice([-1, 1], shape) * SPACING[tensor.dtype]), dtype)
        special = random.random(shape) < (0.05 if self.seed % 4 == 0 else 0)
        values = np.where(special, random.choice(SPECIAL, shape), random.normal(size=shape)).astype(dtype)
        if tensor.dtype == "bf16":
            values.view("u4")[...] &= np.uint32(0xFFFF0000)
        return values


def work(kernel, sizes):
    """An empty axis counts as 1, since the loops around it may still run."""
    return max(math.prod(max(1, evaluate(each, sizes)) for each in space) for space in kernel.spaces)


def random_case(kernel, random):
    sizes = {}
    for name, limit in kernel.limits.items():
        sizes[name] = 0 if random.random() < 0.06 else random.choice(AWKWARD)
        if kernel.share_of_ones and random.random() < kernel.share_of_ones:
            sizes[name] = 1
        elif name in kernel.specialized and random.random() < 0.6:
            sizes[name] = random.choice(kernel.specialized[name])
        elif limit > 1000 and random.random() < kernel.share_of_long:
            sizes[name] = random.choice(
                [1025, 4096, 4099, *(random.randint(1000, limit) for _ in range(limit // 9000))]
            )
    # One size is spared while the others can give way, or large ones would rarely survive.
    spared = max(sizes, key=lambda name: (sizes[name] >= 1000, name in kernel.specialized, random.random()))
    while work(kernel, sizes) > WORK_LIMIT and max(sizes.values()) > 1:
        name = random.choice([name for name in sizes if name != spared and sizes[name] > 2] or list(sizes))
        sizes[name] = (sizes[name] + 1) // 2
    return Case(sizes, random.randrange(2**31)) if work(kernel, sizes) <= WORK_LIMIT else None


def identical(got, wanted):
    """Elementwise; any NaN equals any NaN."""
    bits = f"u{got.itemsize}"
    return (got.view(bits) == wanted.view(bits)) | ((got != got) & (wanted != wanted))


def agrees(kernel, tensor, got, wanted):
    if kernel.strict or tensor.dtype not in REALS:
        return identical(got, wanted)
    if kernel.gradient and got.size:
        got, wanted = got.astype("f8"), wanted.astype("f8")
        scale = abs(wanted) + np.sqrt(np.mean(np.where(np.isfinite(wanted), wanted, 0) ** 2)) + 1
        working = "f64" if kernel.wide else "f32"
        bound = max(2 * SPACING[tensor.dtype], GRADIENT_ROUNDINGS * SPACING[working]) * scale
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(wanted), abs(got - wanted) <= bound, got == wanted)
    if not tensor.facts.error:
        return got == wanted  # reordering may change the sign of a zero
    got, wanted = got.astype("f8"), wanted.astype("f8")
    subnormal = 2.0**-24 if tensor.dtype == "f16" else 0
    return abs(got - wanted) <= 2 * tensor.facts.error + SPACING[tensor.dtype] * abs(wanted) + subnormal


def describe_difference(name, matches, got, wanted):
    places = np.argwhere(~np.atleast_1d(matches))
    first = tuple(int(each) for each in places[0])
    values = f"{np.atleast_1d(got)[first]!r}, not {np.atleast_1d(wanted)[first]!r}"
    return f"{name}{list(first)} is {values} ({len(places)} of {got.size} differ)"
