"""The libraries whose arrays a call takes and gives. The extension asks one to adapt a value that it cannot take."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ._native import Error
from ._parameters import (
    SPELLINGS,
    Parameter,
    as_result,
    as_tuple,
    check_packed,
    check_type,
    is_real,
    limits_of,
    name_of,
)

if TYPE_CHECKING:
    from ._kernels import Kernel

NUMBERS: tuple[Any, ...] = (numbers.Real, np.bool_)


def as_number(value: Any) -> Any:
    """As one of Python's own."""
    return int(value) if isinstance(value, (numbers.Integral, np.bool_)) else float(value)


class Host:
    """A library on one device."""

    spreads_shapes = False  # a maker may be given the lengths one by one

    def __init__(self, kind: type, export: Any, count_threads: Any = None) -> None:
        """`export` gives an array's DLPack capsule, or is DLPack's table of functions, or is None for NumPy."""
        makers = tuple(map(self.find_maker, SPELLINGS))
        self.fields: tuple[Any, ...] = (
            kind,
            export,
            makers,
            self.adapt,
            count_threads,
            self.spreads_shapes,
        )  # as extension.h lists them

    def find_maker(self, dtype: str) -> Callable[[tuple[int, ...]], Any]:
        raise NotImplementedError

    def take(self, kernel: Kernel, parameter: Parameter, value: Any) -> Any:
        """The value as one of this library's arrays."""
        raise NotImplementedError

    def copy(self, array: Any, dtype: str) -> Any:
        """Contiguous and aligned, if it is not so already."""
        raise NotImplementedError

    def find_extremes(self, array: Any, limits: tuple[int, int]) -> tuple[int, ...]:
        return (int(array.min()), int(array.max())) if 0 not in array.shape else ()

    def store(self, target: Any, array: Any) -> None:
        target[...] = array

    def adapt(self, kernel: Kernel, at: int, value: Any) -> Any:
        parameter = kernel.parameters[at]
        subject = f"kernel '{kernel.name}': '{parameter.name}'"
        if isinstance(value, NUMBERS) and parameter.is_scalar:
            if parameter.dtype == "bool" and value in (0, 1):
                return bool(value)
            if type(value) in (int, float, bool):
                raise Error(f"{subject} is {parameter.dtype}, and cannot hold {value}")
            return as_number(value)
        if not parameter.packed:
            check_packed(kernel.name, parameter, value)
        array = self.take(kernel, parameter, value)
        if parameter.packed:
            if name_of(array.dtype) != "uint8":
                raise Error(f"{subject} must first be packed, and then be one row of uint8")
            return self.copy(array, "uint8")
        check_type(kernel, parameter, dtype := name_of(array.dtype))
        if parameter.direction != "in":
            raise Error(
                f"{subject} is written to, so it must be writable, aligned, contiguous and in native byte order"
            )
        if parameter.is_scalar and not array.ndim:
            return array.item()
        if dtype != parameter.dtype and not parameter.is_scalar:
            self._check_range(subject, array, parameter.dtype)
        return self.copy(array, parameter.dtype)

    def _check_range(self, subject: str, array: Any, dtype: str) -> None:
        (low, high), (least, most) = limits_of(dtype), limits_of(name_of(array.dtype))
        for extreme in self.find_extremes(array, (low, high)) if least < low or most > high else ():
            extreme += (most + 1) * (extreme < least)  # a host may have read an unsigned one as signed
            if not low <= extreme <= high:
                raise Error(f"{subject} is {dtype}, and cannot hold {extreme}")

    def run(self, kernel: Kernel, values: tuple[Any, ...], out: tuple[Any, ...] | None = None) -> Any:
        if out is None:
            return self.launch(kernel, values, None)
        # An array that the kernel cannot write to itself gets a copy. A refused call has changed nothing.
        try:
            self.launch(kernel, values, out)
            return as_result(out)
        except Error:
            if kernel._changed:
                raise
        return self.store_results(kernel, self.launch(kernel, values, None), out)

    def launch(self, kernel: Kernel, values: tuple[Any, ...], out: tuple[Any, ...] | None) -> Any:
        return kernel._run(kernel._caller or kernel._load(), kernel, self.fields, values, out, 0)

    def check_target(self, subject: str, target: Any, result: Any) -> None:
        if not isinstance(target, self.fields[0]):
            raise Error(f"{subject} must be a {self.fields[0].__name__}, not {type(target).__name__}")
        if target.dtype != result.dtype:
            raise Error(f"{subject} must hold {name_of(result.dtype)}, not {name_of(target.dtype)}")
        if tuple(target.shape) != tuple(result.shape):
            raise Error(f"{subject} must have the shape {tuple(result.shape)}, not {tuple(target.shape)}")

    def store_results(self, kernel: Kernel, results: Any, out: tuple[Any, ...]) -> Any:
        for parameter, target, result in zip(kernel._outputs, out, as_tuple(results)):
            self.check_target(f"kernel '{kernel.name}': `out` for '{parameter.name}'", target, result)
        for target, result in zip(out, as_tuple(results)):
            self.store(target, result)
        return as_result(out)


class _Arrays(Host):
    def find_maker(self, dtype: str) -> Callable[[tuple[int, ...]], Any]:
        def refuse(shape: tuple[int, ...]) -> Any:
            raise Error("the kernel gives bf16 tensors, which NumPy lacks")

        empty: Callable[..., Any] = np.empty
        if dtype == "bfloat16":
            return refuse
        return partial(empty, dtype=np.dtype(dtype))

    def adapt(self, kernel: Kernel, at: int, value: Any) -> Any:
        if type(value) is np.ndarray or not isinstance(value, np.ndarray):
            return super().adapt(kernel, at, value)
        if isinstance(value, np.ma.MaskedArray) and value.mask.any():
            name = kernel.parameters[at].name
            raise Error(f"kernel '{kernel.name}': '{name}' has a mask, which would be lost; use its filled()")
        return np.asarray(value)

    def take(self, kernel: Kernel, parameter: Parameter, value: Any) -> Any:
        subject, torch = f"kernel '{kernel.name}': '{parameter.name}'", sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            raise Error(f"{subject} is a tensor, so every other array must be a tensor too")
        if parameter.dtype == "bfloat16" and not parameter.packed and not parameter.is_scalar:
            raise Error(f"{subject} holds bf16, which NumPy lacks")
        if parameter.direction != "in" and not isinstance(value, np.ndarray):
            raise Error(f"{subject} is written to, so it must be a writable array, not {type(value).__name__}")
        exports_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if exports_only else np.asarray(value)
        # Python's own numbers have no type to keep.
        is_untyped = isinstance(value, (list, tuple)) and array.dtype.kind in "fiub" and parameter.record is None
        return array.astype(parameter.dtype) if is_untyped and is_real(parameter.dtype) and array.ndim else array

    def copy(self, array: Any, dtype: str) -> Any:
        return np.require(array, dtype, ("A", "C"))

    def check_target(self, subject: str, target: Any, result: Any) -> None:
        super().check_target(subject, target, result)
        if not target.flags.writeable:
            raise Error(f"{subject} is read-only")


ARRAYS = _Arrays(np.ndarray, None)


def call_arrays(kernel: Kernel, values: tuple[Any, ...], out: tuple[Any, ...] | None) -> Any:
    return ARRAYS.run(kernel._follow(values) if kernel._leaders else kernel, values, out)


# By the type of a call's first array.
CALLS_BY_TYPE: dict[type, Callable[..., Any]] = {np.ndarray: call_arrays}
