"""Calls ckgen's kernels on NumPy arrays, and as PyTorch operators whose autograd is the derived gradient."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import math
import numbers
import operator
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

__version__ = "0.1.0"
__all__ = ["Error", "Kernel", "Parameter", "Spec", "load", "parse"]

_DTYPES = ("float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64")
_Defines = tuple[tuple[str, str], ...]

# Two threads must not make the same spec or operator: PyTorch would destroy the first while it is in use.
_making = threading.Lock()
os.register_at_fork(before=_making.acquire, after_in_parent=_making.release, after_in_child=_making.release)


class Error(Exception):
    """A fault in a spec or in a call's arguments, in ckgen's words."""


# The library ----------------------------------------------------------------------------------------------------------


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


# As in ckgen.h, ckrt.h and dlpack.h, as far as they are read here.
_Error = _structure(fault=c_int, message=ctypes.c_char * 2048)
_Source = _structure(
    path=c_char_p, text=c_char_p, length=c_size_t, defines=c_void_p, count=c_int, math=c_int, flags=c_bool * 2
)
_Parameter = _structure(
    name=c_char_p, direction=c_int, dtype=c_int, rank=c_int, strided=c_bool, texts=c_char_p * 8, sizes=c_int * 8
)
_Size = _structure(name=c_char_p, fixed=c_int64, specialized=c_void_p, count=c_int)
_Kernel = _structure(name=c_char_p, parameters=POINTER(_Parameter), count=c_int, sizes=POINTER(_Size), size_count=c_int)
_Shape = _structure(dimensions=c_int64 * 8, elements=c_int64)
_Threads = _structure(count=c_int, run=c_void_p, context=c_void_p, divides_all=c_bool)
_Place = _structure(threads=POINTER(_Threads), device=c_int, stream=c_void_p)
_Tensor = _structure(
    data=c_void_p,
    device=c_int * 2,
    rank=c_int,
    code=c_uint8,
    bits=c_uint8,
    lanes=c_uint16,
    shape=POINTER(c_int64),
    strides=POINTER(c_int64),
    offset=c_int64,
)
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


@cache
def _library() -> ctypes.CDLL:
    """$CKGEN_LIBRARY, or the one that belongs to the ckgen on the PATH, or the system's."""
    name = "libckrt.0.dylib" if sys.platform == "darwin" else "libckrt.so.0"
    program = shutil.which("ckgen")
    near = [Path(program).resolve().parent / folder / name for folder in (".", "../lib", "../lib64")] if program else []
    try:
        library = ctypes.CDLL(os.environ.get("CKGEN_LIBRARY") or next((str(at) for at in near if at.exists()), name))
    except OSError as cause:
        raise Error(f"install ckgen and put it on the PATH, or set CKGEN_LIBRARY to its {name}: {cause}") from None
    library.ckgen_version.restype = c_char_p
    library.ckgen_kernel.restype = POINTER(_Kernel)
    library.ckgen_uses_define.restype = c_bool
    if (version := library.ckgen_version().decode()) != __version__:
        raise Error(f"this package is for ckgen {__version__}, but the library is {version}")
    return library


def _call(name: str, *arguments: object) -> None:
    function, error = getattr(_library(), name), _Error()
    function.restype = c_bool
    if not function(*arguments, byref(error)):
        raise Error(error.message.decode(errors="replace"))


@cache
def _place(threads: int) -> object:
    pool = _Threads()
    _call("ckrt_start_threads", threads, byref(pool))
    return byref(_Place(ctypes.pointer(pool)))


def _integers(values: Sequence[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * len(values))(*values)


# Specs ----------------------------------------------------------------------------------------------------------------


def load(path: str | os.PathLike[str], /, **defines: str | int) -> Spec:
    """Opens a .ck file. Each keyword overrides a type or fixes a size, as `-D` does."""
    return _open(Path(path).read_bytes(), os.fspath(path), tuple((name, str(to)) for name, to in defines.items()))


def parse(text: str, /, **defines: str | int) -> Spec:
    """As `load`, for the text of a spec."""
    return _open(text.encode(), "<text>", tuple((name, str(to)) for name, to in defines.items()))


# PyTorch's operators last as long as the process, and so do the specs that they are made from.
_specs: dict[tuple[bytes, str, _Defines], Spec] = {}


def _open(text: bytes, path: str, defines: _Defines, registers: bool = True) -> Spec:
    with _making:
        if (key := (text, path, defines)) not in _specs:
            _specs[key] = Spec(*key)
    # torch.compile and torch.export look for an operator before its first call. A kernel that PyTorch refuses, as it
    # does one with over 64 arguments, fails only when it is used as one.
    for kernel in _specs[key].kernels.values() if registers and "torch" in sys.modules else ():
        with contextlib.suppress(RuntimeError):
            kernel._register()
    return _specs[key]


class Spec:
    """The kernels of a spec, by name. Each variant of one is compiled by the first call that takes it."""

    def __init__(self, text: bytes, path: str, defines: _Defines) -> None:
        self._source, self._spec, self._module = (text, path, defines), c_void_p(), c_void_p()
        words = (c_char_p * (2 * len(defines)))(*(word.encode() for pair in defines for word in pair))
        source = _Source(os.fsencode(path), text, len(text), ctypes.addressof(words), len(defines))
        _call("ckgen_open", byref(source), byref(self._spec))
        for name, _ in defines:
            if not _library().ckgen_uses_define(self._spec, name.encode()):
                raise Error(f"{path} has no type or size '{name}' to define")
        _call("ckrt_compile_spec", self._spec, None, byref(self._module))
        kernels = (Kernel(self, number) for number in range(_library().ckgen_kernel_count(self._spec)))
        self.kernels = {kernel.name: kernel for kernel in kernels}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.kernels:
            raise Error(f"{self._source[1]} has no kernel '{name}'; it has {', '.join(self.kernels)}")
        return self.kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, self._source


@dataclass(frozen=True)
class Parameter:
    name: str
    direction: str  # "in", "out" or "inout"
    dtype: str  # as NumPy and PyTorch name it
    sizes: tuple[str | None, ...]  # the size that stands bare as each dimension
    strided: bool

    def takes(self, strides: Sequence[int], item: int) -> bool:
        """Whether it takes a tensor that is not contiguous, with `item` as the stride of one element."""
        return self.strided and strides[-1] == item and all(each >= 0 and not each % item for each in strides)


class Kernel:
    """Call it with its inputs, by position or name, and by name each size that no input has as a dimension.

    It gives its `out`s, as a tuple if there are several, and updates an `inout` in place.
    """

    def __init__(self, spec: Spec, number: int) -> None:
        own = _library().ckgen_kernel(spec._spec, number).contents
        self._spec = spec
        self._operator: Any = None
        self._compiled: c_void_p | None = None
        self._fixed: dict[str, int] = {each.name.decode(): each.fixed for each in own.sizes[: own.size_count]}
        self.name: str = own.name.decode()
        self.sizes = list(self._fixed)
        self.parameters = [
            Parameter(
                each.name.decode(),
                ("in", "out", "inout")[each.direction],
                _DTYPES[each.dtype],
                tuple(self.sizes[size] if size >= 0 else None for size in each.sizes[: each.rank]),
                each.strided,
            )
            for each in own.parameters[: own.count]
        ]
        self._inputs = [each for each in self.parameters if each.direction != "out"]
        self._outputs = [each for each in self.parameters if each.direction == "out"]
        self._changed = [at for at, each in enumerate(self._inputs) if each.direction == "inout"]
        bare = {size for each in self._inputs for size in each.sizes}
        self._free = [size for size in self.sizes if size not in bare and self._fixed[size] < 0]
        self._names = [each.name for each in self._inputs] + self._free

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._spec, self.name)

    def __repr__(self) -> str:
        return f"<ckgen kernel {self.name}({', '.join(self._names)})>"

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if len(positional) > len(self._names) or set(named) != set(self._names[len(positional) :]):
            given = ", ".join([f"{len(positional)} by position", *named])
            raise TypeError(f"kernel '{self.name}' takes {', '.join(self._names) or 'nothing'}, but got {given}")
        values = [*positional, *(named[name] for name in self._names[len(positional) :])]
        inputs, sizes = values[: len(self._inputs)], values[len(self._inputs) :]
        torch = sys.modules.get("torch")
        if not torch or not any(isinstance(value, torch.Tensor) for value in inputs):
            return self._run_arrays([_as_array(*pair) for pair in zip(self._inputs, inputs)], sizes)
        return self.operator(*(_as_tensor(torch, *pair) for pair in zip(self._inputs, inputs)), *sizes)

    def gradient(self, *inputs: str) -> Kernel:
        """The kernel `grad(this, inputs...)`."""
        name = f"{self.name}_backward"
        while name in self._spec.kernels:
            name += "_"
        text, path, defines = self._spec._source
        if not all(each.isidentifier() for each in inputs):
            raise Error(f"a gradient takes the names of inputs, not {inputs}")
        text += f"\nkernel {name} = grad({self.name}, {', '.join(inputs)})\n".encode()
        return _open(text, path, defines, registers=False)[name]

    # Before Python 3.12, cached_property holds a lock while LLVM is loaded, which the child of a fork would inherit.
    @property
    def _handle(self) -> c_void_p:
        if self._compiled is None:
            handle = c_void_p()
            _call("ckrt_kernel", self._spec._module, self.name.encode(), byref(handle))
            self._compiled = handle
        return self._compiled

    def _shape_outputs(self, inputs: Sequence[Any], free: Sequence[int]) -> list[list[int]]:
        """A dimension that is a bare size is passed on as it is, since torch.compile may give a symbol."""
        sizes = self._fixed | dict(zip(self._free, free))
        for parameter, value in reversed(list(zip(self._inputs, inputs))):
            subject, dtype = f"kernel '{self.name}': '{parameter.name}' must", _name_of(value.dtype)
            if dtype != parameter.dtype:
                raise Error(f"{subject} hold {parameter.dtype}, not {dtype}; convert it, or load with another `type`")
            if value.ndim != len(parameter.sizes):
                raise Error(f"{subject} have rank {len(parameter.sizes)}, not {value.ndim}")
            sizes |= {size: length for size, length in zip(parameter.sizes, value.shape) if size}
        shapes = (_Shape * len(self.parameters))()
        if free or any(None in each.sizes for each in self._outputs):
            values = [max(min(operator.index(size), 2**63 - 1), -1) for size in sizes.values()]
            _call("ckrt_shapes", self._handle, _integers(values), shapes)
        return [
            [sizes[size] if size else shape.dimensions[at] for at, size in enumerate(each.sizes)]
            for each, shape in zip(self.parameters, shapes)
            if each.direction == "out"
        ]

    def _run(self, addresses: Sequence[int], free: Sequence[int], threads: int) -> None:
        """`addresses` has the DLTensor of each input, and then of each output."""
        found = {each.name: address for each, address in zip(self._inputs + self._outputs, addresses)}
        tensors = (c_void_p * len(found))(*(found[each.name] for each in self.parameters))
        given = dict(zip(self._free, free))
        sizes = _integers([given.get(size, -1) for size in self.sizes])
        _call("ckrt_call_dlpack", self._handle, tensors, len(found), sizes, _place(threads))

    def _run_arrays(self, inputs: list[Any], free: Sequence[int]) -> Any:
        if any(each.dtype == "bfloat16" for each in self.parameters):
            raise Error(f"kernel '{self.name}' has bf16 tensors, which NumPy lacks")
        outputs = [np.empty(shape, each.dtype) for each, shape in zip(self._outputs, self._shape_outputs(inputs, free))]
        tensors = [_describe(array) for array in inputs + outputs]
        self._run([ctypes.addressof(each) for each in tensors], free, int(os.environ.get("CKGEN_THREADS") or 0))
        return _pack(outputs)

    # PyTorch ----------------------------------------------------------------------------------------------------------

    @property
    def operator(self) -> Any:
        """The kernel as a `torch.library` operator on the CPU. Its scalars are tensors with no dimensions."""
        if self._operator is None:
            self._register()
        return self._operator

    def _register(self) -> None:
        with _making:
            if self._operator is None:
                self._operator = self._make_operator()

    def _make_operator(self) -> Any:
        import torch

        count = len(self._inputs)

        def allocate(*values: Any) -> list[Any]:
            shapes = self._shape_outputs(values[:count], values[count:])
            devices = {each.device for each in values[:count] if each.ndim or each.device.type != "cpu"} or {"cpu"}
            if len(devices) > 1:
                raise Error(f"kernel '{self.name}' got tensors on {' and '.join(sorted(map(str, devices)))}")
            return [
                torch.empty(shape, dtype=getattr(torch, each.dtype), device=next(iter(devices)))
                for each, shape in zip(self._outputs, shapes)
            ]

        def run(*values: Any) -> Any:
            outputs = allocate(*values)
            inputs = [
                value if each.direction == "inout" or each.takes(value.stride(), 1) else value.contiguous()
                for each, value in zip(self._inputs, values)
            ]
            capsules = [torch.utils.dlpack.to_dlpack(each.detach()) for each in inputs + outputs]
            self._run([_open_capsule(each, b"dltensor") for each in capsules], values[count:], torch.get_num_threads())
            return _pack(outputs)

        # A spec's names may be reserved in a schema, so the arguments are numbered.
        changed = [f"in{at}" for at in self._changed]
        arguments = [f"Tensor{f'(a{at}!)' * (f'in{at}' in changed)} in{at}" for at in range(count)]
        arguments += [f"SymInt size{at}" for at in range(len(self._free))]
        results = "Tensor" if len(self._outputs) == 1 else f"({', '.join(['Tensor'] * len(self._outputs))})"
        name = f"{self.name}_{hashlib.sha256(repr(self._spec._source).encode()).hexdigest()[:12]}"
        schema = f"({', '.join(arguments)}) -> {results}"
        made = torch.library.custom_op(
            f"ckgen::{name}", run, mutates_args=changed, device_types="cpu" if count else None, schema=schema
        )
        made.register_fake(lambda *values: _pack(allocate(*values)))
        torch.library.impl(f"ckgen::{name}", ("AutogradCPU", "AutogradMeta"), self._make_autograd(made))
        return made

    def _make_autograd(self, made: Any) -> Any:
        """What the operator does at each level of differentiation, however it was reached.

        `register_autograd` would give the slopes of doing nothing, in forward mode and for an `inout`.
        """
        import torch

        count = len(self._inputs)

        def run_below(*values: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return made(*values)

        def forward(ctx: Any, *values: Any) -> Any:
            ctx.save_for_backward(*values[:count])
            ctx.sizes = dict(zip(self._free, values[count:]))
            return run_below(*values)

        def backward(ctx: Any, *adjoints: Any) -> tuple[Any, ...]:
            wanted = [name for name, needed in zip(self._names, ctx.needs_input_grad) if needed]
            try:
                derived = self.gradient(*wanted)
            except Error as cause:
                raise Error(
                    f"'{self.name}' has no gradient by {', '.join(wanted)}; is this a second derivative?"
                ) from cause
            seeds = [seed for each, seed in zip(self._outputs, adjoints) if "float" in each.dtype]
            results = derived.operator(*ctx.saved_tensors, *seeds, *(ctx.sizes[size] for size in derived._free))
            return tuple(map(dict(zip(wanted, results if len(wanted) > 1 else [results])).get, self._names))

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(self.name, (torch.autograd.Function,), methods)

        def differentiate(*values: Any) -> Any:
            tensors = values[:count]
            # The level is named, since compiled code enters it without telling forward_ad.
            if any(torch.autograd.forward_ad.unpack_dual(each, level=0).tangent is not None for each in tensors):
                raise Error(f"kernel '{self.name}' has no forward-mode derivative")
            if not torch.is_grad_enabled() or not any(each.requires_grad for each in tensors):
                return run_below(*values)
            if self._changed:
                raise Error(f"kernel '{self.name}' has an inout, and so no gradient; call it under torch.no_grad()")
            return function.apply(*values)

        return differentiate


@cache
def _name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _pack(outputs: list[Any]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


_LEAST_OVERFLOW = {"float16": 65520.0, "bfloat16": 2.0**128 - 2.0**119, "float32": 2.0**128 - 2.0**103}


def _as_number(parameter: Parameter, value: Any) -> Any:
    if "float" in parameter.dtype:
        if not _LEAST_OVERFLOW.get(parameter.dtype, math.inf) <= abs(float(value)) < math.inf:
            return value
    elif isinstance(value, numbers.Integral):
        limits = np.iinfo(parameter.dtype)
        if limits.min <= int(value) <= limits.max:
            return int(value)
    raise Error(f"'{parameter.name}' is {parameter.dtype}, and cannot hold {value}")


def _as_tensor(torch: Any, parameter: Parameter, value: Any) -> Any:
    if isinstance(value, numbers.Real) and parameter.direction == "in":
        return torch.tensor(_as_number(parameter, value), dtype=getattr(torch, parameter.dtype), device="cpu")
    if not isinstance(value, torch.Tensor):
        raise Error(f"'{parameter.name}' must be a tensor, and not {type(value).__name__}")
    if torch.is_autocast_enabled("cpu") and parameter.direction == "in" and "float" in parameter.dtype:
        return value.to(getattr(torch, parameter.dtype))
    return value


def _as_array(parameter: Parameter, value: Any) -> Any:
    if parameter.direction == "inout":
        if not (
            isinstance(value, np.ndarray) and value.flags.writeable and value.flags.aligned and value.dtype.isnative
        ):
            raise Error(f"'{parameter.name}' is an inout, so it must be a writable, aligned array in native byte order")
        return value
    if isinstance(value, numbers.Real):
        return np.asarray(_as_number(parameter, value), parameter.dtype.replace("bfloat16", "float32"))
    array = np.asarray(value)
    layout: Any = "A" if array.ndim and parameter.takes(array.strides, array.itemsize) else "AC"
    return np.require(array, array.dtype.newbyteorder("="), layout)


def _describe(array: Any) -> Any:
    """NumPy's own export refuses an array that is read-only, as mapped weights are."""
    code = "iuf".index(array.dtype.kind)
    strides = _integers([each // array.itemsize for each in array.strides])
    return _Tensor(array.ctypes.data, (1, 0), array.ndim, code, 8 * array.itemsize, 1, _integers(array.shape), strides)
