"""A kernel: how its arguments are bound, whose arrays they are, and the kernels that are derived from it."""

from __future__ import annotations

import contextlib
import hashlib
import operator
import re
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from ._cuda import call_exported, is_on_cuda
from ._hosts import CALLS_BY_TYPE, call_arrays
from ._native import Error, extension
from ._packing import pack
from ._parameters import (
    SPELLINGS,
    Parameter,
    as_result,
    as_tuple,
    check_packed,
    is_real,
    name_of,
    read_parameter,
)
from ._shapes import UNKNOWN, find_folded
from ._sources import Unit, find_unit, making

Step = tuple[str, ...]  # a way to derive a kernel, and then the names that it takes

_SUFFIXES = {"grad": "backward", "saving": "saving", "grad_saved": "resuming", "batch": "batch", "renamed": "renamed"}


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def _import_torch_part() -> Any:
    from . import _torch

    return _torch


def _choose_call(values: tuple[Any, ...], out: tuple[Any, ...] | None) -> Any:
    if (torch := sys.modules.get("torch")) is not None:
        for value in values if out is None else values + out:
            if isinstance(value, torch.Tensor):
                return _import_torch_part().call
    return call_exported if any(map(is_on_cuda, values)) else call_arrays


def find_kernel(unit: Unit, name: str) -> Kernel:
    with making:
        if (kernel := unit.kernels.get(name)) is None:
            kernel = unit.kernels[name] = Kernel(unit, unit.numbers[name])
        return kernel


def register_if_wanted(kernels: Iterable[Kernel]) -> None:
    """An exported model looks for its operators before any call.

    A kernel that PyTorch refuses, as it does one with over 64 arguments, fails only when it is used as an operator.
    """
    for kernel in kernels if "torch" in sys.modules else ():
        with contextlib.suppress(RuntimeError):
            kernel.operator  # noqa: B018


class Kernel:
    """Call it with its inputs, by position or name, and by name each size that their shapes do not give.

    It gives its `out`s, as a tuple if there are several, and updates an `inout` in place. `out=` gives arrays for them.
    """

    __module__ = "ckgen"

    def __init__(self, unit: Unit, number: int, backward: Kernel | None = None) -> None:
        self._unit, self._number, self._backward = unit, number, backward  # the last is written by hand
        name, sizes, parameters, self._working_type, self._is_strict = unit.descriptions[number]
        self.name: str = name
        self.sizes: list[str] = [size for size, _ in sizes]
        self.parameters = [read_parameter(each) for each in parameters]
        self._inputs = [each for each in self.parameters if each.direction != "out"]
        self._outputs = [each for each in self.parameters if each.direction == "out"]
        self._changed = [at for at, each in enumerate(self._inputs) if each.direction == "inout"]
        self._packed = [at for at, each in enumerate(self._inputs) if each.packed]
        # What is derived from it folds as it does, so it hands this on.
        self._do_rows_meet = partial(extension().test_rows, unit.handle, number)

        bare = {size for each in self._inputs for size in each.sizes}
        written = {word for each in self._inputs for word in re.findall(r"\w+", each.declaration.partition("[")[2])}
        self._free = [size for size, fixed in sizes if size not in bare and fixed < 0]
        self._defaults = {size: UNKNOWN for size in self._free if size in written}
        self._names = [each.name for each in self._inputs] + self._free
        self._plain_count = -1 if self._packed else len(self._names)

        # The first input with dimensions tells the host, and the first of each `type` tells that.
        order = sorted(range(len(self._inputs)), key=lambda at: not self._inputs[at].sizes)
        self._first = order[0] if order and self._inputs[order[0]].sizes else -1
        leaders = {self._inputs[at].type_name: at for at in reversed(order) if not self._inputs[at].packed}
        self._leaders = [at for type_name, at in leaders.items() if type_name]
        self._leader_names = {
            each.name: self._inputs[leaders[each.type_name]].name
            for each in self.parameters
            if each.type_name and each.type_name in leaders
        }

        self._meaning = unit.identify(name)
        self._identity = self._identify_with(backward)
        self._run = extension().run
        self._caller: Any = None

        # No kernel refers to one that it came from, so the last reference to one frees it at once.
        self._route: tuple[str, tuple[Step, ...]] = (self._identity, ())  # from a kernel that a user has
        self._derived: dict[Step, Kernel] = {}
        self._followers: dict[tuple[Any, ...], Kernel | None] = {}
        self._passes: dict[Any, Any] = {}  # autograd's, by the inputs that need a gradient
        self._operator: Any = None

    def _identify_with(self, backward: Kernel | None) -> str:
        return f"{self.name}_{_hash(self._meaning + (backward._identity if backward else ''))}"

    def __reduce__(self) -> tuple[Any, ...]:
        from . import _open

        spec = _open(*self._unit.source)
        if self._backward:
            return Kernel.with_gradient, (spec[self.name], self._backward)
        return operator.getitem, (spec, self.name)

    def __repr__(self) -> str:
        return f"<ckgen kernel {self.name}({', '.join(self._names)})>"

    # Calls ------------------------------------------------------------------------------------------------------------

    def __call__(self, /, *values: Any, out: Any = None, **named: Any) -> Any:
        if named or len(values) != self._plain_count:
            values = self._bind(values, named)
        if out is not None:
            out = self._bind_results(out)
        call = CALLS_BY_TYPE.get(type(values[self._first])) if self._first >= 0 else None
        return (call or _choose_call(values, out))(self, values, out)

    def _bind(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Gives an operator's values: the inputs, the free sizes, and the shapes of what was packed."""
        count, unused = len(values), len(named)
        for name in self._names[count:]:
            if name in named:
                values, unused = (*values, named[name]), unused - 1
            elif name in self._defaults:
                values = (*values, UNKNOWN)
        if unused or len(values) != len(self._names):
            given = ", ".join([f"{count} by position", *named])
            faults = [f"'{name}' is missing" for name in self._names[count:] if name not in (*named, *self._defaults)]
            faults += [f"the shapes give '{name}'" for name in named if name in self.sizes and name not in self._names]
            raise TypeError(
                "; ".join(
                    [f"kernel '{self.name}' takes {', '.join(self._names) or 'nothing'}, but got {given}", *faults]
                )
            )
        for at in self._packed:
            check_packed(self.name, self._inputs[at], values[at])
            values = (*values[:at], values[at].data, *values[at + 1 :], *values[at].shape)
        return values

    def _bind_results(self, out: Any) -> tuple[Any, ...]:
        if len(arrays := as_tuple(out)) != len(self._outputs):
            names = ", ".join(each.name for each in self._outputs) or "nothing"
            raise TypeError(f"kernel '{self.name}' gives {names}, but `out` has {len(arrays)}")
        return arrays

    def _make_caller(self, target: str | None, emulates: bool) -> Any:
        is_free = bytes(size in self._free for size in self.sizes)
        return extension().make_caller(self._unit.handle, self.name, is_free, target, emulates)

    def _load(self) -> Any:
        self._caller = self._make_caller(None, False)
        return self._caller

    def _find_fold(self, ranks: tuple[int, ...]) -> tuple[int, int]:
        """For the extension: the number of a size, and of the dimensions that stand for it."""
        first, count = find_folded(self, ranks)
        return (self.sizes.index(first.sizes[0] or ""), count) if first else (0, 0)

    # Types ------------------------------------------------------------------------------------------------------------

    def _follow(self, values: Any) -> Kernel:
        """The kernel whose open types are those of the values. A number has none."""
        dtypes: tuple[Any, ...] = ()
        for at in self._leaders:
            dtypes += (None if isinstance(values[at], np.generic) else getattr(values[at], "dtype", None),)
        try:
            return self._followers[dtypes] or self
        except KeyError:
            follower = self._with_types([(self._inputs[at], dtype) for at, dtype in zip(self._leaders, dtypes)])
            self._followers[dtypes] = None if follower is self else follower
            return follower

    def _with_types(self, given: list[tuple[Parameter, Any]]) -> Kernel:
        defines = [
            f"{parameter.type_name}={SPELLINGS[name]}"
            for parameter, dtype in given
            if (name := name_of(dtype)) in SPELLINGS and name not in (parameter.dtype, "bool")
            if parameter.type_name and parameter.dtype != "bool" and is_real(name) == is_real(parameter.dtype)
        ]
        return self._derive("types", *sorted(defines)) if defines else self

    # Derived kernels --------------------------------------------------------------------------------------------------

    def gradient(self, *inputs: str) -> Kernel:
        """The kernel `grad(this, inputs...)`."""
        if not inputs or not all(isinstance(each, str) and each.isidentifier() for each in inputs):
            raise Error(f"a gradient takes the names of inputs, not {inputs}")
        derived = self._derive("grad", *inputs)
        register_if_wanted([derived])
        return derived

    def with_gradient(self, backward: Kernel) -> Kernel:
        """This kernel, with `backward` for autograd to call in place of the derived gradient.

        Each input of that has the name of a parameter here, or `d_` and that of an output. Each output is `d_` and the
        name of an input.
        """
        if not isinstance(backward, Kernel):
            raise TypeError(f"a gradient is a kernel, not {type(backward).__name__}")
        seeds = [f"d_{each.name}" for each in self._outputs if is_real(each.dtype)]
        taken = [each.name for each in self.parameters] + seeds
        slopes = [f"d_{each.name}" for each in self._inputs if is_real(each.dtype)]
        for each in backward.parameters:
            names = slopes if each.direction == "out" else taken if each.direction == "in" else []
            if each.name not in names:
                choices = f"it may take {', '.join(taken)} and give {', '.join(slopes)}"
                raise Error(f"'{backward.name}' has `{each.direction} {each.name}`; for '{self.name}', {choices}")
        if missing := [size for size in backward._free if size not in (*self._free, *backward._defaults)]:
            raise Error(
                f"the inputs of '{backward.name}' do not give its size '{missing[0]}'; let it take one that does"
            )
        if [each.name for each in backward._inputs if each.packed] != [
            each.name for each in self._inputs if each.packed and each.name in backward._names
        ]:
            raise Error(f"'{backward.name}' must take the `packed` inputs of '{self.name}' packed, and in their order")
        paired = self._pair_with(backward)
        register_if_wanted([paired])
        return paired

    def _pair_with(self, backward: Kernel) -> Kernel:
        identity = self._identify_with(backward)
        with making:
            if (paired := self._unit.kernels.get(identity)) is None:
                paired = self._unit.kernels[identity] = Kernel(self._unit, self._number, backward)
            return paired

    def _derive(self, way: str, *names: str) -> Kernel:
        if (step := (way, *names)) not in self._derived:
            derived = self._retype(names) if way == "types" else self._add_kernel(way, names)
            if derived._route[1] == () and derived._operator is None:
                derived._route = (self._route[0], (*self._route[1], step))
            if way != "batch":
                derived._do_rows_meet = self._do_rows_meet
            self._derived[step] = derived
        return self._derived[step]

    def _retype(self, settings: tuple[str, ...]) -> Kernel:
        source = self._unit.source
        defines = tuple((name, spelling) for name, _, spelling in (each.partition("=") for each in settings))
        follower = find_kernel(find_unit(source._replace(defines=source.defines + defines, only=self.name)), self.name)
        follower._leader_names = self._leader_names
        return follower._pair_with(self._backward) if self._backward else follower

    def _add_kernel(self, way: str, names: tuple[str, ...]) -> Kernel:
        """Of a spec that is otherwise this one."""
        name, source = self._unit.find_free_name(f"{self.name}_{_SUFFIXES[way]}"), self._unit.source
        rest = self._write_call(names) if way == "renamed" else f"= {way}({self.name}, {', '.join(names)})"
        text = source.text + f"\nkernel {name} {rest}\n".encode()
        return find_kernel(find_unit(source._replace(text=text, only=name)), name)

    def _write_call(self, rows: tuple[str, ...]) -> str:
        """A kernel that calls this one, with other names. It takes each scalar in `rows` as a row of one element."""
        stem = "value"
        while any(stem in size for size in self.sizes):
            stem += "_"
        declared: list[str] = []
        taken: list[str] = []
        given: list[str] = []
        for at, each in enumerate(self.parameters):
            declared.append(f"{each.direction} {stem}{at}: {each.declaration}{'[1]' * (each.name in rows)}")
            (given if each.direction == "out" else taken).append(f"{stem}{at}{'[0]' * (each.name in rows)}")
        sizes = f"[{', '.join(self.sizes)}]" * bool(self.sizes)
        numerics = "numerics f64; " * (self._working_type == "f64") + "numerics strict; " * self._is_strict
        call = f"{self.name}({', '.join(taken + [f'{size} = {size}' for size in self.sizes])})"
        return f"{sizes}({', '.join(declared)}) {{ {numerics}{(', '.join(given) + ' = ') * bool(given)}{call} }}"

    # Packing ----------------------------------------------------------------------------------------------------------

    def pack(self, /, **inputs: Any) -> Any:
        """Converts `packed` inputs, for any number of calls. It gives one `Packed`, or a tuple in the order given."""
        packed = {each.name: at for at, each in enumerate(self.parameters) if each.packed}
        if not inputs or not set(inputs) <= set(packed):
            given = ", ".join(inputs) or "nothing"
            raise TypeError(f"kernel '{self.name}' packs {', '.join(packed) or 'nothing'}, but got {given}")
        led = [(self.parameters[packed[name]], value) for name, value in inputs.items() if name in self._leader_names]
        kernel = self._with_types([(parameter, getattr(value, "dtype", None)) for parameter, value in led])
        return as_result([pack(kernel, packed[name], value) for name, value in inputs.items()])

    # PyTorch ----------------------------------------------------------------------------------------------------------

    @property
    def operator(self) -> Any:
        """The kernel as a `torch.library` operator. Its scalars are tensors with no dimensions."""
        if self._operator is None:
            part = _import_torch_part()
            with making:
                self._operator = part.register(self)
        return self._operator
