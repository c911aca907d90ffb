"""Kernels as `torch.library` operators.

Exported models hold an operator's name and its schema, so neither may change. It takes the inputs, the sizes that none
has as a bare dimension, and then the shape that each `packed` input was packed from.

An operator lasts as long as the process. It holds only the text of its spec, until a graph calls it without a kernel.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from .._native import Error
from .._parameters import as_result, as_tuple, check_type, name_of
from .._shapes import shape_results
from .._sources import Source, find_unit, making, units
from . import autograd, tensors
from .batches import map_call

if TYPE_CHECKING:
    from .._kernels import Kernel

_library = torch.library.Library("ckgen", "FRAGMENT")

# What every operator does ---------------------------------------------------------------------------------------------


def _run(kernel: Kernel, *values: Any) -> Any:
    return tensors.run(tensors.find_host(tensors.find_device(kernel, values)), kernel._follow(values), values)


def allocate(kernel: Kernel, *values: Any) -> Any:
    kernel = kernel._follow(values)
    for parameter, value in zip(kernel._inputs, values):
        if not parameter.packed:
            check_type(kernel, parameter, name_of(value.dtype))
    device, shapes = tensors.find_device(kernel, values), shape_results(kernel, values, torch)
    pairs = zip(kernel._outputs, shapes)
    return as_result([torch.empty(shape, dtype=getattr(torch, each.dtype), device=device) for each, shape in pairs])


def _define(name: str, schema: str, bind: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Any:
    """`bind` makes a function of the operator's arguments from one of a kernel and its values."""
    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, torch._disable_dynamo(bind(_run)), "CompositeExplicitAutograd")
    _library.impl(name, torch._disable_dynamo(bind(autograd.differentiate)), "Autograd")
    _library.impl(name, torch._disable_dynamo(bind(map_call)), "FuncTorchBatched")
    torch.library.register_fake(f"ckgen::{name}", bind(allocate), lib=_library)
    return getattr(torch.ops.ckgen, name).default


# The operator of a kernel that a user has -----------------------------------------------------------------------------

_Recipe = tuple[Source, str, Any]  # and that of a gradient that is written by hand, or None


def _write_recipe(kernel: Kernel) -> _Recipe:
    return kernel._unit.source, kernel.name, kernel._backward and _write_recipe(kernel._backward)


def _follow_recipe(recipe: _Recipe) -> Kernel:
    from .._kernels import find_kernel

    kernel = find_kernel(find_unit(recipe[0]), recipe[1])
    return kernel._pair_with(_follow_recipe(recipe[2])) if recipe[2] else kernel


class _Entry:
    def __init__(self, kernel: Kernel) -> None:
        self.recipe = _write_recipe(kernel)
        self.kernels: list[weakref.ref[Kernel]] = []  # that have this meaning
        self.kept: Kernel | None = None
        self.operator = _define(kernel._identity, _write_schema(kernel), self.bind)

    def find(self) -> Kernel:
        for reference in self.kernels:
            if kernel := reference():
                return kernel
        self.kept = self.kept or _follow_recipe(self.recipe)
        return self.kept

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *values: function(self.find(), *values)


_entries: dict[str, _Entry] = {}
_aliases: set[str] = set()


def _write_schema(kernel: Kernel) -> str:
    """A spec's names may be reserved there, so the arguments are numbered."""
    arguments = [f"Tensor{f'(a{at}!)' * (at in kernel._changed)} in{at}" for at in range(len(kernel._inputs))]
    arguments += [f"SymInt size{at}" for at in range(len(kernel._free))]
    arguments += [f"SymInt length{at}" for at in range(sum(len(kernel._inputs[at].sizes) for at in kernel._packed))]
    results = "Tensor" if len(kernel._outputs) == 1 else f"({', '.join(['Tensor'] * len(kernel._outputs))})"
    return f"({', '.join(arguments)}) -> {results}"


def _add_first_name(kernel: Kernel, operator: Any) -> None:
    """Models that were exported with ckgen 0.1.0 name a kernel by its spec's whole text and path."""
    source = kernel._unit.source
    name = f"{kernel.name}_{hashlib.sha256(repr(tuple(source[:3])).encode()).hexdigest()[:12]}"
    if name not in _aliases and not (source.files or source.math != "default" or kernel._backward):
        _library.define(name + _write_schema(kernel), tags=[torch.Tag.pt2_compliant_tag])
        _library.impl(name, lambda *values: operator(*values), "CompositeImplicitAutograd")
        _aliases.add(name)


def register(kernel: Kernel) -> Any:
    if kernel._identity not in _entries:
        _entries[kernel._identity] = _Entry(kernel)
    entry = _entries[kernel._identity]
    entry.kernels = [each for each in entry.kernels if each()] + [weakref.ref(kernel)]
    _add_first_name(kernel, entry.operator)
    return entry.operator


def register_named(identity: str) -> str:
    """For a kernel that was opened before PyTorch was imported."""
    with making:
        for unit in list(units.values()) if identity not in _entries else ():
            for kernel in list(unit.kernels.values()):
                if kernel._identity == identity:
                    kernel.operator  # noqa: B018
    return identity


# As torch.compiler.assume_constant_result does, which would take a second to import Dynamo.
register_named._dynamo_marked_constant = True  # type: ignore[attr-defined]

# The operator of every kernel that is derived on the way --------------------------------------------------------------
#
# A graph that PyTorch has cached or stored may be run by a process that has derived nothing. So it names a route: the
# user's kernel, and the steps from there.


@cache
def _read_route(route: str) -> tuple[str, list[list[str]]]:
    identity, *steps = route.split("/")
    return identity, [step.split() for step in steps]


def _follow_route(route: str) -> Kernel:
    identity, steps = _read_route(route)
    if register_named(identity) not in _entries:
        raise Error(f"this graph needs the kernel {identity}, so open its spec first")
    kernel = _entries[identity].find()
    for step in steps:
        kernel = kernel._derive(*step)
    return kernel


def _bind_route(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda route, inputs, numbers: list(as_tuple(function(_follow_route(route), *inputs, *numbers)))


_derived = _define("derived", "(str route, Tensor[] tensors, SymInt[] numbers) -> Tensor[]", _bind_route)


def dispatch(kernel: Kernel, values: Sequence[Any]) -> Any:
    identity, steps = kernel._route
    if not steps or kernel._changed or register_named(identity) not in _entries:
        return kernel.operator(*values)
    route, count = "/".join([identity, *map(" ".join, steps)]), len(kernel._inputs)
    return as_result(_derived(route, values[:count], values[count:]))


def dispatch_below_autograd(kernel: Kernel, values: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return dispatch(kernel, values)
