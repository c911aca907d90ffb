"""Calls on PyTorch's tensors. One goes straight to the extension, unless something is tracing or transforming it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter as Weight

from .._cuda import DeviceHost
from .._hosts import CALLS_BY_TYPE, NUMBERS, Host, as_number
from .._native import Error, ExportError, extension
from .._parameters import Parameter, check_packed, is_real, limits_of
from . import autograd, operators

if TYPE_CHECKING:
    from .._kernels import Kernel

Values = tuple[Any, ...]  # as an operator takes them, but a scalar may be a number

extension().use_openmp(os.fsencode(torch._C.__file__))

# Hosts ----------------------------------------------------------------------------------------------------------------


class _Tensors(Host):
    spreads_shapes = True  # which PyTorch reads more quickly

    def __init__(self, device: torch.device) -> None:
        self.device = device
        export = getattr(Tensor, "__dlpack_c_exchange_api__", torch._C._to_dlpack)  # from PyTorch 2.10 on
        super().__init__(Tensor, export, torch.get_num_threads)

    def find_maker(self, dtype: str) -> Callable[[tuple[int, ...]], Any]:
        return partial(torch.empty, dtype=getattr(torch, dtype), device=self.device)

    def take(self, kernel: Kernel, parameter: Parameter, value: Any) -> Any:
        return _require_tensor(kernel, parameter, value)

    def copy(self, array: Any, dtype: str) -> Any:
        return self.find_maker(dtype)(array.shape).copy_(array.detach())

    def find_extremes(self, array: Any, limits: tuple[int, int]) -> tuple[int, ...]:
        # PyTorch has few operators for wide unsigned types.
        return tuple(int(each) for each in torch.aminmax(array.long())) if array.numel() else ()

    def store(self, target: Any, array: Any) -> None:
        target.copy_(array)


class _DeviceTensors(_Tensors, DeviceHost):
    def holds(self, value: Any) -> bool:
        return isinstance(value, Tensor) and not value.is_cpu

    def find_extremes(self, array: Any, limits: tuple[int, int]) -> tuple[int, ...]:
        if not torch.cuda.is_current_stream_capturing():
            return super().find_extremes(array, limits)
        # A graph cannot wait for the answer, so it fails on the device, as PyTorch's own indexing does.
        torch._assert_async((array.long().clamp(*limits) == array).all())
        return ()

    def queue(self, run: Callable[[int], Any]) -> Any:
        with torch.cuda.device(self.device):
            return run(torch.cuda.current_stream(self.device).cuda_stream)


_CPU = _Tensors(torch.device("cpu"))


@cache
def _find_device_host(device: torch.device) -> Host:
    if device.type != "cuda" or torch.version.hip:
        raise Error(f"kernels take tensors on the CPU and on NVIDIA's GPUs, not on {device}")
    return _DeviceTensors(device)


def find_device(kernel: Kernel, values: Values) -> torch.device:
    """A scalar may be on the CPU in any case."""
    tensors = [(each, value) for each, value in zip(kernel._inputs, values) if isinstance(value, Tensor)]
    devices = {value.device for each, value in tensors if not (each.is_scalar and value.device.type == "cpu")}
    if len(devices) > 1:
        raise Error(f"kernel '{kernel.name}' got tensors on {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else _CPU.device


def find_host(device: torch.device) -> Host:
    return _CPU if device.type == "cpu" else _find_device_host(device)


def run(host: Host, kernel: Kernel, values: Values, out: Values | None = None) -> Any:
    """Below autograd and all else, for a kernel that has the values' types."""
    for written in [values[at] for at in kernel._changed] + list(out or ()):
        if isinstance(written, Tensor):
            torch.autograd.graph.increment_version(written)
    return host.run(kernel, values, out)


# Routes ---------------------------------------------------------------------------------------------------------------

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_WATCHERS = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
    torch._C._autograd._profiler_enabled,
)

# As survey.c has them.
_IS_WATCHED, _NEEDS_GRADIENT, _IS_ELSEWHERE = 1, 2, 4
_RULES = ((Weight, Tensor), (Tensor, *_SYMBOLS), _WATCHERS, Tensor.is_neg, "requires_grad", "is_cpu")

_survey, _is_compiled, _has_autocast = (
    extension().survey,
    torch.compiler.is_dynamo_compiling,
    torch._C._is_any_autocast_enabled,
)


def call(kernel: Kernel, values: Values, out: Values | None = None, may_cast: bool = True) -> Any:
    if _is_compiled():
        return _call_operator(kernel, _autocast(kernel, values), out, True)
    if may_cast and _has_autocast():
        values = _autocast(kernel, values)
    flags = _survey(_RULES, values if out is None else values + out)
    needs_gradient = flags & _NEEDS_GRADIENT and torch.is_grad_enabled()
    if flags & _IS_WATCHED or forward_ad._current_level >= 0 or (needs_gradient and out):
        return _call_operator(kernel, values, out, False)
    device = find_device(kernel, values) if flags & _IS_ELSEWHERE else None
    if device and device.type == "meta":
        return _call_operator(kernel, values, out, False)
    host = find_host(device) if device else _CPU
    follower = kernel._follow(values) if kernel._leaders else kernel
    try:
        if needs_gradient:
            return autograd.record(follower, host, values)
        if out is None and not kernel._changed:
            return host.launch(follower, values, None)
        return run(host, follower, values, out)
    except ExportError:
        pass  # a tensor may have no memory to export until the dispatcher unwraps it
    return _call_operator(kernel, values, out, False)


CALLS_BY_TYPE.update(dict.fromkeys((Tensor, Weight), call))


def _autocast(kernel: Kernel, values: Values) -> Values:
    cast = list(values)
    for at, parameter in enumerate(kernel._inputs):
        value = values[at]
        converts = parameter.direction == "in" and is_real(parameter.dtype) and not parameter.packed
        converts = converts and isinstance(value, Tensor) and value.is_floating_point() and not value.is_meta
        if converts and torch.is_autocast_enabled(value.device.type):
            cast[at] = value.to(getattr(torch, parameter.dtype))
    return tuple(cast)


def _require_tensor(kernel: Kernel, parameter: Parameter, value: Any) -> Any:
    if not isinstance(value, Tensor):
        if not parameter.packed:
            check_packed(kernel.name, parameter, value)
        kinds = "a number or a tensor" if parameter.is_scalar else "a tensor"
        raise Error(f"kernel '{kernel.name}': '{parameter.name}' must be {kinds}, and not {type(value).__name__}")
    return value


def _as_tensor(kernel: Kernel, at: int, value: Any, is_compiled: bool) -> Any:
    """A number keeps its whole value, which is tested when the operator runs."""
    parameter = kernel._inputs[at]
    if isinstance(value, Tensor) or not parameter.is_scalar or not isinstance(value, (*NUMBERS, *_SYMBOLS)):
        return _require_tensor(kernel, parameter, value)
    if not isinstance(value, (int, float, *_SYMBOLS)):
        value = as_number(value)
    is_whole = not is_real(parameter.dtype) and not isinstance(value, (float, torch.SymFloat))
    # Only through arithmetic does a number that changes stay an input of a compiled graph.
    tensor = torch.ones((), dtype=torch.int64 if is_whole else torch.float64, device="cpu") * value
    if at in kernel._leaders:  # then its type must be the declared one, so it is tested here
        if not is_real(parameter.dtype):
            fits = is_whole and limits_of(parameter.dtype)[0] <= value <= limits_of(parameter.dtype)[1]
        else:
            fits = is_compiled or not torch.finfo(getattr(torch, parameter.dtype)).max < abs(value) < math.inf
        if not fits:
            raise Error(f"kernel '{kernel.name}': '{parameter.name}' is {parameter.dtype}, and cannot hold {value}")
        tensor = tensor.to(getattr(torch, parameter.dtype))
    if not is_compiled:
        tensor._was_number = True
    return tensor


def _call_operator(kernel: Kernel, values: Values, out: Values | None, is_compiled: bool) -> Any:
    count = len(kernel._inputs)
    tensors = [_as_tensor(kernel, at, values[at], is_compiled) for at in range(count)]
    if out is not None and torch.is_grad_enabled():
        for each in (*tensors, *out):
            if isinstance(each, Tensor) and each.requires_grad:
                raise Error(f"kernel '{kernel.name}' has no gradient with `out`; call it under torch.no_grad()")
    if is_compiled:
        results = getattr(torch.ops.ckgen, operators.register_named(kernel._identity))(*tensors, *values[count:])
    else:
        results = operators.dispatch(kernel, (*tensors, *values[count:]))
    return results if out is None else _CPU.store_results(kernel, results, out)
