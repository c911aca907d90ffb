"""Converts a `packed` input to the layout that the compiler has chosen for it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ._hosts import ARRAYS
from ._native import Error, extension
from ._parameters import Packed, check_type, name_of

if TYPE_CHECKING:
    from ._kernels import Kernel


def pack(kernel: Kernel, at: int, value: Any) -> Packed:
    parameter, torch = kernel.parameters[at], sys.modules.get("torch")
    subject = f"kernel '{kernel.name}': '{parameter.name}'"
    is_tensor = False
    if torch and (is_tensor := isinstance(value, torch.Tensor)):
        if value.requires_grad and torch.is_grad_enabled():
            raise Error(f"kernel '{kernel.name}': no gradient reaches '{parameter.name}' once it is packed; detach it")
        if value.device.type != "cpu":
            raise Error(f"{subject} must be on the CPU, not on {value.device}")
    value = value if is_tensor else np.asarray(value)
    check_type(kernel, parameter, name_of(value.dtype))
    value = value.resolve_neg().contiguous() if is_tensor else ARRAYS.copy(value, parameter.dtype)
    shape, record = tuple(value.shape), parameter.record
    if len(shape) != len(parameter.sizes) or (record is not None and shape[-1] != record.itemsize):
        last = "" if record is None else f", with the {record.itemsize} bytes of a record as its last dimension"
        raise Error(f"{subject} must have rank {len(parameter.sizes)}{last}, not the shape {shape}")
    place = kernel._unit.handle, kernel._number, at, shape
    if (length := extension().pack(*place, 0, 0)) < 0:
        raise Error(f"kernel '{kernel.name}': the shape of '{parameter.name}' overflows")
    data = value.new_empty(length, dtype=torch.uint8) if torch and is_tensor else np.empty(length, np.uint8)
    extension().pack(*place, *(each.data_ptr() if is_tensor else each.ctypes.data for each in (value, data)))
    return Packed(data, shape)
