"""Derivatives of a call: the backward pass that autograd records, and forward mode by that pass's own gradient."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._native import Error
from .._parameters import as_result, as_tuple, is_real
from .._shapes import UNKNOWN
from . import operators, tensors

if TYPE_CHECKING:
    from .._hosts import Host
    from .._kernels import Kernel
    from .tensors import Values


def _list_seeded(kernel: Kernel) -> list[int]:
    return [at for at, each in enumerate(kernel._outputs) if is_real(each.dtype)]


def _derive(kernel: Kernel, way: str, places: Sequence[int]) -> Kernel:
    """A gradient's own gradient would need its `d_` names twice, so it is called under others."""
    names = {each.name for each in kernel.parameters} | set(kernel.sizes)
    if any(f"d_{each.name}" in names for each in kernel.parameters):
        kernel = kernel._derive("renamed")
    return kernel._derive(way, *(kernel._inputs[at].name for at in places))


def _find_reason(cause: Error) -> str:
    """Without the place, which is in a line that the user never wrote."""
    return str(cause).partition("\n")[0].rpartition("error: ")[2].replace("_renamed'", "'")


def _list_numbers(kernel: Kernel, derived: Kernel, values: Sequence[Any]) -> list[Any]:
    """What a derived kernel takes after its tensors."""
    numbers = iter(values[len(kernel._inputs) :])
    sizes = {size: next(numbers) for size in kernel._free}
    shapes = {kernel._inputs[at].name: [next(numbers) for _ in kernel._inputs[at].sizes] for at in kernel._packed}
    kept = [name for name in shapes if derived is not kernel._backward or name in derived._names]
    return [sizes.get(size, UNKNOWN) for size in derived._free] + [each for name in kept for each in shapes[name]]


# Backward passes ------------------------------------------------------------------------------------------------------


class _Pass:
    """What is worked out once for a kernel and the inputs that need a gradient."""

    def __init__(self, kernel: Kernel, needs: tuple[bool, ...], may_save: bool) -> None:
        self.wanted = [at for at, is_needed in enumerate(needs) if is_needed]
        self.seeded = _list_seeded(kernel)
        self.read = [
            at for at, each in enumerate(kernel._outputs) if kernel._backward and each.name in kernel._backward._names
        ]
        self.gradient: Kernel | None = None  # once a backward pass has needed it
        self.saving: Kernel | None = None
        if may_save and not kernel._backward:
            with contextlib.suppress(Error):  # the backward pass, if there is one, will give the reason
                saving = _derive(kernel, "saving", self.wanted)
                if len(saving._outputs) > len(kernel._outputs):
                    self.saving, self.resuming = saving, _derive(kernel, "grad_saved", self.wanted)

    def run_derived(self, kernel: Kernel, values: Values, saved: Values, adjoints: Values) -> Any:
        # A second derivative must see how the saved values depend on the inputs.
        if self.saving and not torch.is_grad_enabled():
            derived = self.resuming
        else:
            derived, saved = self.gradient or self._derive_gradient(kernel), ()
        if len(adjoints) > len(self.seeded):
            adjoints = tuple(adjoints[at] for at in self.seeded)
        if len(values) > (count := len(kernel._inputs)):
            values, adjoints = values[:count], (*adjoints, *_list_numbers(kernel, derived, values))
        slopes = tensors.call(derived, values + saved + adjoints, None, False)
        return slopes if len(self.wanted) > 1 else (slopes,)

    def _derive_gradient(self, kernel: Kernel) -> Kernel:
        try:
            self.gradient = _derive(kernel, "grad", self.wanted)
        except Error as cause:
            names = ", ".join(kernel._inputs[at].name for at in self.wanted)
            advice = "detach some of them, or write a backward kernel for `with_gradient`"
            raise Error(f"kernel '{kernel.name}' has no gradient by {names}: {_find_reason(cause)}; {advice}") from None
        return self.gradient

    def run_written(self, kernel: Kernel, backward: Kernel, values: Values, saved: Values, adjoints: Values) -> Any:
        known = dict(zip(kernel._names, values)) | {
            kernel._outputs[at].name: each for at, each in zip(self.read, saved)
        }
        known |= {f"d_{each.name}": adjoint for each, adjoint in zip(kernel._outputs, adjoints)}
        arguments = (*(known[each.name] for each in backward._inputs), *_list_numbers(kernel, backward, values))
        slopes = dict(
            zip((each.name for each in backward._outputs), as_tuple(tensors.call(backward, arguments, may_cast=False)))
        )
        for name in (names := [f"d_{kernel._inputs[at].name}" for at in self.wanted]):
            if name not in slopes:
                raise Error(f"'{name[2:]}' needs a gradient, but '{backward.name}' gives no '{name}'")
        return [slopes[name] for name in names]


def _is_traced(values: Values) -> bool:
    """A graph may be stored, and what is saved may change with ckgen's version."""
    is_plain = all(type(each) in (Tensor, torch.nn.Parameter, int) for each in values)
    return bool(not is_plain or torch._C._are_functorch_transforms_active() or torch._C._is_tracing())


class CkgenKernel(torch.autograd.function._SingleLevelFunction):
    """It serves one level of differentiation, so under torch.func the operator records it once at each."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, host: Host | None, *values: Any) -> Any:
        """Without a host, it goes on through the dispatcher. It saves the same either way, as checkpoints demand."""
        may_save = host is not None or not _is_traced(values)
        if (plan := kernel._passes.get(key := (may_save, ctx.needs_input_grad))) is None:
            plan = kernel._passes[key] = _Pass(kernel, ctx.needs_input_grad[2:], may_save)
        saved, others = [], []
        for value in values:
            if isinstance(value, Tensor) and (host or not hasattr(value, "_was_number")):
                saved.append(value)
                value = None
            others.append(value)
        if host:
            results = host.launch(plan.saving or kernel, values, None)
        else:
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):  # for the levels below
                results = operators.dispatch_below_autograd(plan.saving or kernel, values)
        if plan.saving:
            saved += results[len(kernel._outputs) :]
            results = as_result(results[: len(kernel._outputs)])
        for at in plan.read:
            saved.append(as_tuple(results)[at])
        ctx.call = kernel, plan, others
        ctx.save_for_backward(*saved)
        return results

    @staticmethod
    def backward(ctx: Any, *adjoints: Any) -> tuple[Any, ...]:
        (kernel, plan, others), saved = ctx.call, iter(ctx.saved_tensors)
        values = tuple([next(saved) if each is None else each for each in others])
        if kernel._backward:
            found = plan.run_written(kernel, kernel._backward, values, tuple(saved), adjoints)
        else:
            found = plan.run_derived(kernel, values, tuple(saved), adjoints)
        slopes = [None] * (2 + len(values))
        for at, slope in zip(plan.wanted, found):
            slopes[2 + at] = slope
        return tuple(slopes)


def record(kernel: Kernel, host: Host | None, values: Sequence[Any]) -> Any:
    if kernel._changed:
        raise Error(f"kernel '{kernel.name}' has an inout, and so no gradient; call it under torch.no_grad()")
    return CkgenKernel.apply(kernel, host, *values)


def _call_for_primals(kernel: Kernel, values: Sequence[Any]) -> Any:
    """The inputs are saved with their tangents, which a backward pass in forward mode will need."""
    if not torch.is_grad_enabled() or not any(each.requires_grad for each in values[: len(kernel._inputs)]):
        return operators.dispatch_below_autograd(kernel, values)
    with torch._functorch.utils.enable_single_level_autograd_function(), forward_ad._set_fwd_grad_enabled(False):
        return record(kernel._follow(values), None, values)


# Forward mode ---------------------------------------------------------------------------------------------------------


def _push_forward(kernel: Kernel, values: Sequence[Any], duals: Sequence[Any]) -> Any:
    """A backward pass is linear in its seeds, so its gradient by them takes the inputs' tangents to the outputs'."""
    count, subject = len(kernel._inputs), f"kernel '{kernel.name}' has no forward-mode derivative"
    if kernel._changed or kernel._backward:
        raise Error(f"{subject}, as it has {'an inout' if kernel._changed else 'a gradient that is written by hand'}")
    primals = [each.primal for each in duals]
    results = list(as_tuple(_call_for_primals(kernel, values)))
    moving = [at for at, each in enumerate(duals) if each.tangent is not None]
    if not (seeded := _list_seeded(kernel)):
        return as_result(results)
    try:
        derived = _derive(_derive(kernel, "grad", moving), "grad", range(count, count + len(seeded)))
    except Error as cause:
        raise Error(f"{subject}: {_find_reason(cause)}") from None
    seeds = [torch.ones_like(results[at]) for at in seeded]
    tangents = [duals[at].tangent for at in moving]
    found = operators.dispatch(derived, (*primals, *seeds, *tangents, *_list_numbers(kernel, derived, values)))
    for at, tangent in zip(seeded, as_tuple(found)):
        results[at] = torch._VF._make_dual(results[at], tangent, level=0)
    return as_result(results)


def differentiate(kernel: Kernel, *values: Any) -> Any:
    """What an operator does at each level of differentiation, however it was reached."""
    # The level is named, since compiled code enters it without telling forward_ad.
    duals = [forward_ad.unpack_dual(each, level=0) for each in values[: len(kernel._inputs)]]
    if any(each.tangent is not None for each in duals):
        return _push_forward(kernel._follow(values), values, duals)
    return _call_for_primals(kernel, values)
