"""Calls ckgen's kernels on NumPy arrays, and as PyTorch operators whose autograd is the derived gradient."""

from __future__ import annotations

import contextlib
import ctypes
import operator
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from ._native import Error, Import, Imports, Shape, Source, call, describe, integers, library, place
from ._parameters import (
    Packed,
    Parameter,
    as_array,
    as_result,
    as_stored,
    as_tensor,
    check_kind,
    check_packed,
    read_parameter,
)

__version__ = "0.1.0"
__all__ = ["Error", "Kernel", "Packed", "Parameter", "Spec", "load", "parse"]

_Defines = tuple[tuple[str, str], ...]
_Files = tuple[tuple[bytes, bytes, bool], ...]  # what each `import` gets: a path, a text, and whether it is shipped
_Folders = Iterable[str | os.PathLike[str]]

_UNKNOWN = -1  # a size that is left to the shapes

# Two threads must not make the same spec or operator: PyTorch would destroy the first while it is in use.
_making = threading.Lock()
os.register_at_fork(before=_making.acquire, after_in_parent=_making.release, after_in_child=_making.release)


# Specs ----------------------------------------------------------------------------------------------------------------


def load(path: str | os.PathLike[str], /, *, include: _Folders = (), **defines: str | int) -> Spec:
    """Opens a .ck file. `include` lists folders, as `-I` does. Each other keyword overrides a type or fixes a size."""
    return _search(Path(path).read_bytes(), os.fspath(path), True, include, defines)


def parse(text: str, /, *, include: _Folders = (), **defines: str | int) -> Spec:
    """As `load`, for the text of a spec. It imports only from `include` and from the shipped specs."""
    return _search(text.encode(), "<text>", False, include, defines)


# PyTorch's operators last as long as the process, and so do the specs that they are made from.
_specs: dict[tuple[Any, ...], Spec] = {}


def _search(text: bytes, path: str, is_file: bool, include: _Folders, given: dict[str, str | int]) -> Spec:
    """Reads the imports afresh, since they are a part of what the spec is."""
    if isinstance(include, str | int):  # a spec may have a type or a size of that name
        if not re.search(rb"\binclude\b", text):
            raise Error(f"`include` names folders, so give a list, as in include=[{include!r}]")
        given = {"include": include, **given}
        include = ()
    defines = tuple((name, str(to)) for name, to in given.items())
    if not re.search(rb"\bimport\b", text):
        return _open(text, path, defines)
    folders = [os.fsencode(each) for each in include]
    spec = _open_natively(text, path, defines, Imports(is_file, (c_char_p * len(folders))(*folders), len(folders)))
    got = library().ckgen_imports(spec)
    files = [(own.path, ctypes.string_at(own.text, own.length), own.is_shipped) for own in got.files[: got.file_count]]
    library().ckgen_close(spec)
    return _open(text, path, defines, tuple(files))


def _open_natively(text: bytes, path: str, defines: _Defines, imports: Any) -> c_void_p:
    words = (c_char_p * (2 * len(defines)))(*(word.encode() for pair in defines for word in pair))
    source, spec = Source(os.fsencode(path), text, len(text), ctypes.addressof(words), len(defines)), c_void_p()
    call("ckgen_open_with", byref(source), byref(imports), byref(spec))
    return spec


def _open(text: bytes, path: str, defines: _Defines, files: _Files = (), registers: bool = True) -> Spec:
    """Reads no file. Pickles hold a call of this."""
    with _making:
        if (key := (text, path, defines, files)) not in _specs:
            _specs[key] = Spec(*key)
    # torch.compile and torch.export look for an operator before its first call. A kernel that PyTorch refuses, as it
    # does one with over 64 arguments, fails only when it is used as one.
    for kernel in _specs[key].kernels.values() if registers and "torch" in sys.modules else ():
        with contextlib.suppress(RuntimeError):
            kernel._register()
    return _specs[key]


class Spec:
    """The kernels of a spec, by name. Each variant of one is compiled by the first call that takes it."""

    def __init__(self, text: bytes, path: str, defines: _Defines, files: _Files = ()) -> None:
        # Operators are named by a hash of this, so it has no part for imports unless there are some.
        self._source: tuple[Any, ...] = (text, path, defines, files) if files else (text, path, defines)
        given = [Import(name, ctypes.cast(c_char_p(own), c_void_p), len(own), shipped) for name, own, shipped in files]
        imports = Imports(files=(Import * len(given))(*given), file_count=len(given))
        self._spec, self._module = _open_natively(text, path, defines, imports), c_void_p()
        for name, _ in defines:
            if not library().ckgen_uses_define(self._spec, name.encode()):
                library().ckgen_close(self._spec)
                raise Error(f"{path} has no type or size '{name}' to define")
        call("ckrt_compile_spec", self._spec, None, byref(self._module))
        kernels = (Kernel(self, number) for number in range(library().ckgen_kernel_count(self._spec)))
        self.kernels = {kernel.name: kernel for kernel in kernels}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.kernels:
            raise Error(f"{self._source[1]} has no kernel '{name}'; it has {', '.join(self.kernels)}")
        return self.kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, self._source

    def _derive(self, name: str, rest: str) -> Kernel:
        """The kernel `kernel NAME REST` of a spec that is otherwise this one. It must hide no imported kernel."""
        text, path, defines, files = (*self._source, ())[:4]
        while name in self.kernels or any(name.encode() in own for _, own, _ in files):
            name += "_"
        return _open(text + f"\nkernel {name} {rest}\n".encode(), path, defines, files, registers=False)[name]


# Kernels --------------------------------------------------------------------------------------------------------------


class Kernel:
    """Call it with its inputs, by position or name, and by name each size that their shapes do not give.

    It gives its `out`s, as a tuple if there are several, and updates an `inout` in place.
    """

    def __init__(self, spec: Spec, number: int) -> None:
        own = library().ckgen_kernel(spec._spec, number).contents
        self._spec, self._number = spec, number
        self._operator: Any = None
        self._derived: dict[tuple[str, ...], Kernel] = {}
        self._compiled: c_void_p | None = None
        self._fixed: dict[str, int] = {each.name.decode(): each.fixed for each in own.sizes[: own.size_count]}
        self.name: str = own.name.decode()
        self.sizes = list(self._fixed)
        self.parameters = [read_parameter(own.parameters[at], own.records[at], self.sizes) for at in range(own.count)]
        self._native = {each.name.decode(): each for each in own.parameters[: own.count]}
        self._inputs = [each for each in self.parameters if each.direction != "out"]
        self._outputs = [each for each in self.parameters if each.direction == "out"]
        self._stored = [as_stored(each) for each in self._inputs]
        self._changed = [at for at, each in enumerate(self._inputs) if each.direction == "inout"]
        self._packed_rank = sum(len(each.sizes) for each in self._inputs if each.packed)
        bare = {size for each in self._inputs for size in each.sizes}
        written = {word for each in self._inputs for text in self._texts(each) for word in re.findall(r"\w+", text)}
        self._free = [size for size in self.sizes if size not in bare and self._fixed[size] < 0]
        self._optional = [size for size in self._free if size in written]
        self._names = [each.name for each in self._inputs] + self._free

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._spec, self.name)

    def __repr__(self) -> str:
        return f"<ckgen kernel {self.name}({', '.join(self._names)})>"

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        rest = self._names[len(positional) :]
        filled = {size: _UNKNOWN for size in rest if size in self._optional} | named
        if len(positional) > len(self._names) or set(filled) != set(rest):
            given = ", ".join([f"{len(positional)} by position", *named])
            raise TypeError(f"kernel '{self.name}' takes {', '.join(self._names) or 'nothing'}, but got {given}")
        values = [*positional, *(filled[name] for name in rest)]
        inputs, numbers = values[: len(self._inputs)], values[len(self._inputs) :]
        for at, parameter in enumerate(self._inputs):
            if parameter.packed or isinstance(inputs[at], Packed):
                check_packed(self.name, parameter, inputs[at])
                numbers += inputs[at].shape
                inputs[at] = inputs[at].data
        torch = sys.modules.get("torch")
        if not torch or not any(isinstance(value, torch.Tensor) for value in inputs):
            return self._run_arrays([as_array(*pair) for pair in zip(self._stored, inputs)], numbers)
        return self.operator(*(as_tensor(torch, *pair) for pair in zip(self._stored, inputs)), *numbers)

    def gradient(self, *inputs: str) -> Kernel:
        """The kernel `grad(this, inputs...)`."""
        return self._differentiate("grad", "backward", inputs)

    def _differentiate(self, way: str, suffix: str, inputs: tuple[str, ...]) -> Kernel:
        if not all(each.isidentifier() for each in inputs):
            raise Error(f"a gradient takes the names of inputs, not {inputs}")
        if (key := (way, *inputs)) not in self._derived:
            rest = f"= {way}({self.name}, {', '.join(inputs)})"
            self._derived[key] = self._spec._derive(f"{self.name}_{suffix}", rest)
        return self._derived[key]

    def pack(self, /, **inputs: Any) -> Any:
        """Converts `packed` inputs, for any number of calls. It gives one `Packed`, or a tuple in the order given."""
        packed = {each.name: each for each in self._inputs if each.packed}
        if not inputs or not set(inputs) <= set(packed):
            given = ", ".join(inputs) or "nothing"
            raise TypeError(f"kernel '{self.name}' packs {', '.join(packed) or 'nothing'}, but got {given}")
        return as_result([self._pack(packed[name], value) for name, value in inputs.items()])

    def _pack(self, parameter: Parameter, value: Any) -> Packed:
        torch: Any = sys.modules.get("torch")
        is_tensor = torch and isinstance(value, torch.Tensor)
        if is_tensor and value.requires_grad and torch.is_grad_enabled():
            raise Error(f"kernel '{self.name}': no gradient reaches '{parameter.name}' once it is packed; detach it")
        if is_tensor and value.device.type != "cpu":
            raise Error(f"kernel '{self.name}': '{parameter.name}' must be on the CPU, not on {value.device}")
        value = value.resolve_neg().contiguous() if is_tensor else as_array(parameter, value)
        check_kind(self.name, parameter, value)
        own, shape = byref(self._native[parameter.name]), byref(Shape(tuple(value.shape)))
        length = library().ckgen_packed_bytes(own, shape)
        if length < 0:
            raise Error(f"kernel '{self.name}': the shape of '{parameter.name}' overflows")
        data = torch.empty(length, dtype=torch.uint8, device="cpu") if is_tensor else np.empty(length, np.uint8)
        addresses = (c_void_p(each.data_ptr() if is_tensor else each.ctypes.data) for each in (value, data))
        library().ckgen_pack(own, shape, *addresses)
        return Packed(data, tuple(value.shape))

    # Before Python 3.12, cached_property holds a lock while LLVM is loaded, which the child of a fork would inherit.
    @property
    def _handle(self) -> c_void_p:
        if self._compiled is None:
            handle = c_void_p()
            call("ckrt_kernel", self._spec._module, self.name.encode(), byref(handle))
            self._compiled = handle
        return self._compiled

    # Shapes -----------------------------------------------------------------------------------------------------------

    def _texts(self, parameter: Parameter) -> list[str]:
        return [text.decode() for text in self._native[parameter.name].texts[: len(parameter.sizes)]]

    def _shape_outputs(self, inputs: Sequence[Any], numbers: Sequence[Any]) -> list[list[Any]]:
        """`numbers` has the free sizes, and then the shapes of what was packed. torch.compile may give symbols."""
        lengths, shapes = iter(numbers[len(self._free) :]), {}
        for parameter, stored, value in zip(self._inputs, self._stored, inputs):
            check_kind(self.name, stored, value)
            shapes[parameter.name] = [next(lengths) for _ in parameter.sizes] if parameter.packed else value.shape
        sizes: dict[str, Any] = self._fixed | dict(zip(self._free, numbers))
        for parameter in reversed(self._inputs):
            sizes |= {size: length for size, length in zip(parameter.sizes, shapes[parameter.name]) if size}
        if not self._free and all(None not in each.sizes for each in self._outputs):
            return [[sizes[size] for size in each.sizes if size] for each in self._outputs]
        torch, known = sys.modules.get("torch"), [*numbers, *(each for shape in shapes.values() for each in shape)]
        if torch and any(isinstance(each, torch.SymInt) for each in known):
            from ._symbols import Unreadable

            with contextlib.suppress(Unreadable, Error):
                return self._shape_by_symbols(shapes, sizes)
        return self._shape_by_numbers(shapes, sizes)

    def _shape_by_numbers(self, given: dict[str, Any], sizes: dict[str, Any]) -> list[list[Any]]:
        """This ties a compiled graph to the value of each symbol."""
        values = integers([max(min(operator.index(size), 2**63 - 1), -(2**63)) for size in sizes.values()])
        if any(values[self.sizes.index(size)] == _UNKNOWN for size in self._optional):
            known = (POINTER(Shape) * len(self.parameters))()
            for at, each in enumerate(self.parameters):
                if each.name in given:
                    known[at] = ctypes.pointer(Shape(tuple(map(operator.index, given[each.name]))))
            call("ckgen_solve_sizes", self._spec._spec, self._number, known, values)
        for size, value in zip(self.sizes, values):
            if value == _UNKNOWN and size in self._optional:
                raise Error(f"kernel '{self.name}': the shapes do not give the size '{size}', so pass {size}=...")
        shapes = (Shape * len(self.parameters))()
        call("ckgen_shapes", self._spec._spec, self._number, values, shapes)
        pairs = zip(self.parameters, shapes)
        return [shape.dimensions[: len(each.sizes)] for each, shape in pairs if each.direction == "out"]

    def _shape_by_symbols(self, given: dict[str, Any], sizes: dict[str, Any]) -> list[list[Any]]:
        from ._symbols import Sizes

        def constant(name: str) -> int:
            probe = self._spec._derive("constant", f"(out {name}_: u8[{name}]) {{ {name}_[{name}_at] = 0 }}")
            return int(probe._shape_by_numbers({}, {})[0][0])

        unknown = {name: None for name, size in sizes.items() if isinstance(size, int) and size == _UNKNOWN}
        solved = Sizes(sizes | unknown, constant)
        solved.solve([pair for each in self._inputs for pair in zip(self._texts(each), given[each.name])])
        return [[solved.length_of(text) for text in self._texts(each)] for each in self._outputs]

    # Running ----------------------------------------------------------------------------------------------------------

    def _run(self, addresses: Sequence[int], numbers: Sequence[int], threads: int) -> None:
        """`addresses` has the DLTensor of each input, and then of each output."""
        found = {each.name: address for each, address in zip(self._inputs + self._outputs, addresses)}
        tensors = (c_void_p * len(found))(*(found[each.name] for each in self.parameters))
        given = dict(zip(self._free, numbers))
        sizes = integers([given.get(size, _UNKNOWN) for size in self.sizes])
        call("ckrt_call_dlpack", self._handle, tensors, len(found), sizes, place(threads))

    def _run_arrays(self, inputs: list[Any], numbers: Sequence[int]) -> Any:
        if any(each.dtype == "bfloat16" for each in self._stored + self._outputs):
            raise Error(f"kernel '{self.name}' has bf16 tensors, which NumPy lacks")
        shapes = self._shape_outputs(inputs, numbers)
        outputs = [np.empty(shape, each.dtype) for each, shape in zip(self._outputs, shapes)]
        tensors = [describe(array) for array in inputs + outputs]
        self._run([ctypes.addressof(each) for each in tensors], numbers, int(os.environ.get("CKGEN_THREADS") or 0))
        return as_result(outputs)

    @property
    def operator(self) -> Any:
        """The kernel as a `torch.library` operator on the CPU. Its scalars are tensors with no dimensions."""
        if self._operator is None:
            self._register()
        return self._operator

    def _register(self) -> None:
        from ._operators import make_operator

        with _making:
            if self._operator is None:
                self._operator = make_operator(self)
