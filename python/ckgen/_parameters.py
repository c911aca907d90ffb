"""Describes a kernel's parameters, and takes the arguments that are given for them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ._native import Error

# In the order of CkgenDtype.
_DTYPES = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64"]
_DTYPES += ["int16", "uint16", "uint32", "bool"]


@dataclass(frozen=True)
class Parameter:
    name: str
    direction: str  # "in", "out" or "inout"
    dtype: str  # as NumPy and PyTorch name it
    sizes: tuple[str | None, ...]  # the size that stands bare as each dimension
    strided: bool
    packed: bool = False
    record: np.dtype[Any] | None = None  # what the bytes along its last dimension hold

    def takes(self, strides: Sequence[int], item: int) -> bool:
        """Whether it takes a tensor that is not contiguous, with `item` as the stride of one element."""
        return self.strided and strides[-1] == item and all(each >= 0 and not each % item for each in strides)


class Packed(NamedTuple):
    """What `Kernel.pack` makes of an input."""

    data: Any  # one row of uint8, as an array or a tensor
    shape: tuple[int, ...]  # of what was packed


# Pickles name these by their public place.
Parameter.__module__ = Packed.__module__ = "ckgen"


def read_parameter(own: Any, record: Any, sizes: Sequence[str]) -> Parameter:
    """From a CkgenParameter, and a pointer to its CkgenRecord."""
    return Parameter(
        own.name.decode(),
        ("in", "out", "inout")[own.direction],
        _DTYPES[own.dtype],
        tuple(sizes[size] if size >= 0 else None for size in own.sizes[: own.rank]),
        own.strided,
        own.packed,
        _read_record(record.contents) if record else None,
    )


def _read_record(record: Any) -> np.dtype[Any]:
    def number(dtype: int) -> np.dtype[Any]:
        return np.dtype(_DTYPES[dtype].replace("bfloat16", "uint16")).newbyteorder("<")

    fields = record.fields[: record.count]
    return np.dtype([(each.name.decode(), number(each.dtype), tuple(each.dimensions[: each.rank])) for each in fields])


def as_stored(parameter: Parameter) -> Parameter:
    """The parameter as compiled code takes it."""
    return Parameter(parameter.name, "in", "uint8", (None,), strided=False) if parameter.packed else parameter


def check_kind(kernel: str, parameter: Parameter, value: Any) -> None:
    subject, dtype = f"kernel '{kernel}': '{parameter.name}' must", _name_of(value.dtype)
    if parameter.record is not None and (dtype != parameter.dtype or value.ndim != len(parameter.sizes)):
        raise Error(
            f"{subject} hold uint8 and have rank {len(parameter.sizes)}, "
            f"with the {parameter.record.itemsize} bytes of a record as its last dimension"
        )
    if (
        parameter.record is not None
        and isinstance(width := value.shape[-1], int)
        and width != parameter.record.itemsize
    ):
        raise Error(
            f"{subject} have the {parameter.record.itemsize} bytes of a record as its last dimension, not {width}"
        )
    if dtype != parameter.dtype:
        advice = (
            "view its real and imaginary parts as a last dimension of 2"
            if "complex" in dtype
            else "convert it, or load with another `type`"
        )
        raise Error(f"{subject} hold {parameter.dtype}, not {dtype}; {advice}")
    if value.ndim != len(parameter.sizes):
        raise Error(f"{subject} have rank {len(parameter.sizes)}, not {value.ndim}")


def check_packed(kernel: str, parameter: Parameter, value: Any) -> None:
    subject = f"kernel '{kernel}': '{parameter.name}'"
    if parameter.packed and not isinstance(value, Packed):
        raise Error(f"{subject} is `packed`, so pass what kernel.pack({parameter.name}=...) gives, and keep that")
    if isinstance(value, Packed) and not parameter.packed:
        raise Error(f"{subject} is not `packed`, so pass it as it was before packing")
    if parameter.packed and len(value.shape) != len(parameter.sizes):
        raise Error(f"{subject} must be packed from rank {len(parameter.sizes)}, not {len(value.shape)}")


@cache
def _name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def as_result(outputs: list[Any]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


_NUMBERS = (numbers.Real, np.bool_)
_LEAST_OVERFLOW = {"float16": 65520.0, "bfloat16": 2.0**128 - 2.0**119, "float32": 2.0**128 - 2.0**103}


def _as_number(parameter: Parameter, value: Any) -> Any:
    if "float" in parameter.dtype:
        if not _LEAST_OVERFLOW.get(parameter.dtype, math.inf) <= abs(float(value)) < math.inf:
            return value
    elif parameter.dtype == "bool":
        if value in (0, 1):
            return bool(value)
    elif isinstance(value, numbers.Integral):
        limits = np.iinfo(parameter.dtype)
        if limits.min <= int(value) <= limits.max:
            return int(value)
    raise Error(f"'{parameter.name}' is {parameter.dtype}, and cannot hold {value}")


def as_tensor(torch: Any, parameter: Parameter, value: Any) -> Any:
    if isinstance(value, _NUMBERS) and parameter.direction == "in":
        return torch.tensor(_as_number(parameter, value), dtype=getattr(torch, parameter.dtype), device="cpu")
    if not isinstance(value, torch.Tensor):
        raise Error(f"'{parameter.name}' must be a tensor, and not {type(value).__name__}")
    if torch.is_autocast_enabled("cpu") and parameter.direction == "in" and "float" in parameter.dtype:
        return value.to(getattr(torch, parameter.dtype))
    return value


def as_array(parameter: Parameter, value: Any) -> Any:
    if parameter.direction == "inout":
        if not (
            isinstance(value, np.ndarray) and value.flags.writeable and value.flags.aligned and value.dtype.isnative
        ):
            raise Error(f"'{parameter.name}' is an inout, so it must be a writable, aligned array in native byte order")
        return value
    if isinstance(value, _NUMBERS):
        return np.asarray(_as_number(parameter, value), parameter.dtype.replace("bfloat16", "float32"))
    array = np.asarray(value)
    layout: Any = "A" if array.ndim and parameter.takes(array.strides, array.itemsize) else "AC"
    return np.require(array, array.dtype.newbyteorder("="), layout)
