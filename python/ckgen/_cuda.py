"""Calls on CUDA devices: what every library's arrays need there, and those that are known only through DLPack."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._hosts import Host
from ._native import Error, extension
from ._parameters import Parameter, check_type, is_real, name_of
from ._sources import making

if TYPE_CHECKING:
    from ._kernels import Kernel

_CUDA_TYPES = (2, 13)  # DLPack's, of a device's memory and of managed memory
_LEGACY_STREAM = 1

# By the kernel's operator name. A queued call or a captured graph may need the code at any time, so none is freed.
_callers: dict[str, Any] = {}


@cache
def _load_nvrtc() -> None:
    """pip puts it off the loader's path. Once it is loaded, the runtime finds it by its bare name."""
    package = importlib.util.find_spec("nvidia")
    for folder in (package and package.submodule_search_locations) or ():
        for pattern in ("*/lib/libnvrtc-builtins.so.*", "*/lib/libnvrtc.so.*"):
            for path in sorted(Path(folder).glob(pattern)):
                ctypes.CDLL(str(path))


def _find_caller(kernel: Kernel) -> Any:
    with making:
        if kernel._identity not in _callers:
            _load_nvrtc()
            _callers[kernel._identity] = kernel._make_caller("cuda", os.environ.get("CKGEN_EMULATE") == "1")
        return _callers[kernel._identity]


class DeviceHost(Host):
    def holds(self, value: Any) -> bool:
        """Whether it is an array in the device's memory."""
        raise NotImplementedError

    def queue(self, run: Callable[[int], Any]) -> Any:
        """Gives `run` the current stream, while the device is the current one."""
        raise NotImplementedError

    def launch(self, kernel: Kernel, values: tuple[Any, ...], out: tuple[Any, ...] | None) -> Any:
        # Fetching a scalar from the device would wait for it, and could not be captured.
        pairs = zip(kernel._inputs, values)
        if held := {each.name: each for each, value in pairs if each.is_scalar and self.holds(value)}:
            rows = [self._as_row(kernel, held.get(each.name), value) for each, value in zip(kernel._inputs, values)]
            kernel, values = kernel._derive("renamed", *held), (*rows, *values[len(rows) :])
        caller = _callers.get(kernel._identity) or _find_caller(kernel)
        return self.queue(partial(extension().run, caller, kernel, self.fields, values, out))

    def _as_row(self, kernel: Kernel, parameter: Parameter | None, value: Any) -> Any:
        if not parameter:
            return value
        check_type(kernel, parameter, name_of(value.dtype))
        if value.ndim:
            raise Error(f"kernel '{kernel.name}': '{parameter.name}' must have rank 0, not {value.ndim}")
        return self.copy(value[None], parameter.dtype) if is_real(parameter.dtype) else value[None]


# Other libraries than PyTorch -----------------------------------------------------------------------------------------


def is_on_cuda(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_TYPES


class _Exported(DeviceHost):
    """The arrays of a library that follows the array API standard, as CuPy does."""

    def __init__(self, sample: Any) -> None:
        named = getattr(sample, "__array_namespace__", None)
        self.library = named() if named else sys.modules[type(sample).__module__.partition(".")[0]]
        # Its producer says there which stream it is working on.
        self.stream = getattr(sample, "__cuda_array_interface__", {}).get("stream") or _LEGACY_STREAM
        super().__init__(type(sample), self._export)

    def _export(self, array: Any) -> Any:
        try:
            return array.__dlpack__(stream=self.stream, max_version=(1, 0))
        except TypeError:  # which is how the standard has an older producer say so
            return array.__dlpack__(stream=self.stream)

    def _make(self, dtype: str, shape: tuple[int, ...]) -> Any:
        return self.library.empty(shape, dtype=getattr(self.library, dtype, dtype))

    def find_maker(self, dtype: str) -> Callable[[tuple[int, ...]], Any]:
        return partial(self._make, dtype)

    def holds(self, value: Any) -> bool:
        return is_on_cuda(value)

    def take(self, kernel: Kernel, parameter: Parameter, value: Any) -> Any:
        if not isinstance(value, self.fields[0]):
            kinds = f"{self.fields[0].__name__} on the device, like the others, not {type(value).__name__}"
            raise Error(f"kernel '{kernel.name}': '{parameter.name}' must be a {kinds}")
        return value

    def copy(self, array: Any, dtype: str) -> Any:
        copy = self._make(dtype, tuple(array.shape))
        self.store(copy, array)
        return copy

    def queue(self, run: Callable[[int], Any]) -> Any:
        return run(self.stream)


def call_exported(kernel: Kernel, values: tuple[Any, ...], out: tuple[Any, ...] | None) -> Any:
    return _Exported(next(filter(is_on_cuda, values))).run(kernel._follow(values), values, out)
