"""Makes a `torch.library` operator of a kernel.

Exported models hold its name and its schema, so neither may change for a spec that could be opened before. It takes
the inputs, the sizes that none has as a bare dimension, and then the shape that each `packed` input was packed from.
"""

from __future__ import annotations

import contextlib
import hashlib
from ctypes import c_int64, c_void_p
from typing import TYPE_CHECKING, Any

import torch

from ._native import Error, library, open_capsule
from ._parameters import as_result

if TYPE_CHECKING:
    from . import Kernel


_LARGE_BYTES = 4 << 20  # from which NumPy asks for huge pages too


def make_operator(kernel: Kernel) -> Any:
    count = len(kernel._inputs)

    def allocate(*values: Any) -> list[Any]:
        shapes = kernel._shape_outputs(values[:count], values[count:])
        devices = {each.device for each in values[:count] if each.ndim or each.device.type != "cpu"} or {"cpu"}
        if len(devices) > 1:
            raise Error(f"kernel '{kernel.name}' got tensors on {' and '.join(sorted(map(str, devices)))}")
        return [
            torch.empty(shape, dtype=getattr(torch, each.dtype), device=next(iter(devices)))
            for each, shape in zip(kernel._outputs, shapes)
        ]

    def run(*values: Any) -> Any:
        outputs = allocate(*values)
        for each in outputs:
            if each.nbytes >= _LARGE_BYTES:
                library().ckrt_advise_fresh(c_void_p(each.data_ptr()), c_int64(each.nbytes))
        inputs = [
            value if each.direction == "inout" or each.takes(value.stride(), 1) else value.contiguous()
            for each, value in zip(kernel._stored, values)
        ]
        capsules = [torch.utils.dlpack.to_dlpack(each.detach()) for each in inputs + outputs]
        kernel._run([open_capsule(each, b"dltensor") for each in capsules], values[count:], torch.get_num_threads())
        return as_result(outputs)

    # A spec's names may be reserved in a schema, so the arguments are numbered.
    changed = [f"in{at}" for at in kernel._changed]
    arguments = [f"Tensor{f'(a{at}!)' * (f'in{at}' in changed)} in{at}" for at in range(count)]
    arguments += [f"SymInt size{at}" for at in range(len(kernel._free))]
    arguments += [f"SymInt length{at}" for at in range(kernel._packed_rank)]
    results = "Tensor" if len(kernel._outputs) == 1 else f"({', '.join(['Tensor'] * len(kernel._outputs))})"
    name = f"{kernel.name}_{hashlib.sha256(repr(kernel._spec._source).encode()).hexdigest()[:12]}"
    schema = f"({', '.join(arguments)}) -> {results}"
    made = torch.library.custom_op(
        f"ckgen::{name}", run, mutates_args=changed, device_types="cpu" if count else None, schema=schema
    )
    made.register_fake(lambda *values: as_result(allocate(*values)))
    torch.library.impl(f"ckgen::{name}", ("AutogradCPU", "AutogradMeta"), _make_autograd(kernel, made))
    return made


def _make_autograd(kernel: Kernel, made: Any) -> Any:
    """What the operator does at each level of differentiation, however it was reached.

    `register_autograd` would give the slopes of doing nothing, in forward mode and for an `inout`.
    """
    count = len(kernel._inputs)

    def run_below(*values: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return made(*values)

    def derive(ctx: Any, way: str, suffix: str) -> Kernel:
        try:
            return kernel._differentiate(way, suffix, ctx.wanted)
        except Error as cause:
            raise Error(
                f"'{kernel.name}' has no gradient by {', '.join(ctx.wanted)}; is this a second derivative?"
            ) from cause

    def find_saving(ctx: Any, tensors: tuple[Any, ...]) -> Kernel | None:
        """A traced graph keeps to the plain pair, since the shapes of saved values would tie it to its sizes."""
        if any(type(each) not in (torch.Tensor, torch.nn.Parameter) for each in tensors):
            return None
        with contextlib.suppress(Error, RuntimeError):  # only a backward pass has to succeed
            saving = derive(ctx, "saving", "saving")
            if len(saving._outputs) > len(kernel._outputs) and derive(ctx, "grad_saved", "resuming").operator:
                return saving
        return None

    def forward(ctx: Any, *values: Any) -> Any:
        ctx.wanted = tuple(name for name, needed in zip(kernel._names, ctx.needs_input_grad) if needed)
        ctx.sizes = dict(zip(kernel._free, values[count:]))
        ctx.lengths = values[count + len(kernel._free) :]
        saving = find_saving(ctx, values[:count])
        if not saving:
            ctx.save_for_backward(*values[:count])
            return run_below(*values)
        with torch._C._AutoDispatchBelowAutograd():
            results = saving.operator(*values)
        ctx.save_for_backward(*values[:count], *results[len(kernel._outputs) :])
        return as_result(list(results[: len(kernel._outputs)]))

    def backward(ctx: Any, *adjoints: Any) -> tuple[Any, ...]:
        # A second derivative must see how the saved values depend on the inputs.
        tensors = ctx.saved_tensors[: count if torch.is_grad_enabled() else None]
        derived = derive(ctx, "grad_saved", "resuming") if len(tensors) > count else derive(ctx, "grad", "backward")
        seeds = [seed for each, seed in zip(kernel._outputs, adjoints) if "float" in each.dtype]
        sizes = [ctx.sizes[size] for size in derived._free]
        results = derived.operator(*tensors, *seeds, *sizes, *ctx.lengths)
        slopes = dict(zip(ctx.wanted, results if len(ctx.wanted) > 1 else [results]))
        return *map(slopes.get, kernel._names), *[None] * len(ctx.lengths)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(kernel.name, (torch.autograd.Function,), methods)

    def differentiate(*values: Any) -> Any:
        tensors = values[:count]
        # The level is named, since compiled code enters it without telling forward_ad.
        if any(torch.autograd.forward_ad.unpack_dual(each, level=0).tangent is not None for each in tensors):
            raise Error(f"kernel '{kernel.name}' has no forward-mode derivative")
        if not torch.is_grad_enabled() or not any(each.requires_grad for each in tensors):
            return run_below(*values)
        if kernel._changed:
            raise Error(f"kernel '{kernel.name}' has an inout, and so no gradient; call it under torch.no_grad()")
        return function.apply(*values)

    return differentiate
