"""A call under vmap."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from .._native import Error
from .._parameters import as_result, as_tuple, is_real
from .._shapes import find_fold
from . import operators

if TYPE_CHECKING:
    from .._kernels import Kernel


_functorch = torch._C._functorch
_BATCHED = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)


def map_call(kernel: Kernel, *values: Any) -> Any:
    """What an operator does at each level of vmap. `register_vmap` is slower, and in PyTorch 2.5 loses gradients."""
    level, count = _functorch.maybe_current_level(), len(kernel._inputs)
    with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
        pairs = [_functorch._unwrap_batched(each, level) for each in values[:count]]
        is_mapped = [at is not None for _, at in pairs]
        if not any(is_mapped):
            return operators.dispatch(kernel, values)
        inputs = [value.movedim(at, 0) if at else value for value, at in pairs]
        results = _map_rows(kernel._follow(inputs), is_mapped, inputs, values[count:])
    return as_result([_functorch._add_batch_dim(each, 0, level) for each in results])


def _map_rows(kernel: Kernel, is_mapped: list[bool], inputs: list[Any], numbers: Sequence[Any]) -> Sequence[Any]:
    """The mapped inputs and the results have the batch as their first dimension."""
    members = inputs[is_mapped.index(True)].shape[0]
    for at in kernel._changed:
        if not is_mapped[at]:
            raise Error(f"kernel '{kernel.name}' updates '{kernel._names[at]}', so vmap must give each member its own")

    # A member may be a single row, with no dimension for the first size.
    fold = find_fold(kernel, [each.shape[mapped:] for each, mapped in zip(inputs, is_mapped)], fewest=0)
    for at, (parameter, mapped) in enumerate(zip(kernel._inputs, is_mapped)):
        if fold.size and fold.size in parameter.sizes and not parameter.packed:
            shape, reshape = inputs[at].shape, inputs[at].view if at in kernel._changed else inputs[at].reshape
            inputs[at] = reshape([*shape[:mapped], *fold.fold(parameter, shape[mapped:])])
        if mapped and parameter.is_scalar and is_real(parameter.dtype):  # in a batch it is one no longer
            inputs[at] = inputs[at].to(getattr(torch, parameter.dtype))
    results = _run_members(kernel, members, is_mapped, inputs, numbers)
    if fold.size:
        pairs = zip(kernel._outputs, results)
        results = [result.reshape([members, *fold.unfold(each, result.shape[1:])]) for each, result in pairs]
    return results


def _run_members(
    kernel: Kernel, members: Any, is_mapped: list[bool], inputs: list[Any], numbers: Sequence[Any]
) -> Sequence[Any]:
    batch = None
    if not kernel._backward:  # a batch would have the derived gradient
        with contextlib.suppress(Error):  # it is past a limit, or a packed input is mapped
            batch = kernel._derive("batch", *(name for name, mapped in zip(kernel._names, is_mapped) if mapped))
    if batch:
        return as_tuple(operators.dispatch(batch, (*inputs, *numbers)))
    if not members:
        samples = [each.new_empty(each.shape[1:]) if mapped else each for each, mapped in zip(inputs, is_mapped)]
        return [each.new_empty(0, *each.shape) for each in as_tuple(operators.allocate(kernel, *samples, *numbers))]
    calls = ([each[at] if mapped else each for each, mapped in zip(inputs, is_mapped)] for at in range(members))
    return [
        torch.stack(each) for each in zip(*(as_tuple(operators.dispatch(kernel, (*each, *numbers))) for each in calls))
    ]
