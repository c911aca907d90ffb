"""Describes a kernel's parameters, and says which types of arguments they take."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ._native import Error

# As NumPy and PyTorch name them, and as a spec does, in the order of CkgenDtype.
SPELLINGS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int8": "i8", "uint8": "u8"}
SPELLINGS |= {"int32": "i32", "int64": "i64", "int16": "i16", "uint16": "u16", "uint32": "u32", "bool": "bool"}
_DTYPES = {spelling: dtype for dtype, spelling in SPELLINGS.items()}


@dataclass(frozen=True)
class Parameter:
    name: str
    direction: str  # "in", "out" or "inout"
    dtype: str  # as NumPy and PyTorch name it
    sizes: tuple[str | None, ...]  # the size that stands bare as each dimension
    strided: bool
    packed: bool = False
    record: np.dtype[Any] | None = None  # what the bytes along its last dimension hold
    type_name: str | None = None  # the spec's `type`, if that follows the arguments
    declaration: str = field(default="", repr=False)  # as a spec has it after the name

    @property
    def is_scalar(self) -> bool:
        """Whether a number will do."""
        return self.direction == "in" and not self.sizes


class Packed(NamedTuple):
    """What `Kernel.pack` makes of an input."""

    data: Any  # one row of uint8, as an array or a tensor
    shape: tuple[int, ...]  # of what was packed


# Pickles name these by their public place.
Parameter.__module__ = Packed.__module__ = "ckgen"


def read_parameter(description: tuple[Any, ...]) -> Parameter:
    name, direction, spelling, type_name, dimensions, strided, packed, record = description
    texts = [text for text, _ in (dimensions[:-1] if record else dimensions)]
    declaration = (record[0] if record else spelling) + f"[{', '.join(texts)}]" * bool(texts)
    declaration += " strided" * strided + " packed" * packed
    sizes, fields = tuple(size for _, size in dimensions), _read_record(record[1]) if record else None
    return Parameter(
        name, direction, _DTYPES[spelling], sizes, bool(strided), bool(packed), fields, type_name, declaration
    )


def _read_record(fields: list[tuple[Any, ...]]) -> np.dtype[Any]:
    def number(spelling: str) -> np.dtype[Any]:
        return np.dtype(_DTYPES[spelling].replace("bfloat16", "uint16")).newbyteorder("<")

    return np.dtype([(name, number(spelling), shape) for name, spelling, shape in fields])


@cache
def name_of(dtype: object) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def is_real(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return dtype == "bool" or dtype.startswith(("int", "uint"))


@cache
def limits_of(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def check_type(kernel: Any, parameter: Parameter, dtype: str) -> None:
    """Passes a type that is the parameter's, or is converted to that if the values fit."""
    converts = parameter.direction == "in" and parameter.record is None and not parameter.packed
    if dtype == parameter.dtype or (converts and is_integer(dtype) and is_integer(parameter.dtype)):
        return
    if parameter.is_scalar and (is_integer(dtype) or is_real(dtype)):
        return
    subject = f"kernel '{kernel.name}': '{parameter.name}' must hold"
    if parameter.record is not None:
        raise Error(f"{subject} uint8, with the {parameter.record.itemsize} bytes of a record as its last dimension")
    leader = kernel._leader_names.get(parameter.name, parameter.name)
    if "complex" in dtype:
        advice = "view its real and imaginary parts as a last dimension of 2"
    elif leader != parameter.name:
        advice = f"it has the type of '{leader}'"
    elif is_real(dtype) and is_real(parameter.dtype) and parameter.direction == "in":
        advice = f"convert it, or let it follow the arguments with `type real = {SPELLINGS[parameter.dtype]}`"
    else:
        advice = "convert it"
    raise Error(f"{subject} {parameter.dtype}, not {dtype}; {advice}")


def check_packed(kernel: str, parameter: Parameter, value: Any) -> None:
    subject = f"kernel '{kernel}': '{parameter.name}'"
    if parameter.packed and not isinstance(value, Packed):
        raise Error(f"{subject} is `packed`, so pass what kernel.pack({parameter.name}=...) gives, and keep that")
    if isinstance(value, Packed) and not parameter.packed:
        raise Error(f"{subject} is not `packed`, so pass it as it was before packing")
    if parameter.packed and len(value.shape) != len(parameter.sizes):
        raise Error(f"{subject} must be packed from rank {len(parameter.sizes)}, not {len(value.shape)}")


def as_result(outputs: Any) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, (tuple, list)) else () if result is None else (result,)
