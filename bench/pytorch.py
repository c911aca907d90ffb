"""The kernels of the race as PyTorch's users would write them. Each returns its outputs in its reference's order."""

import ctypes
import importlib
import importlib.util
import os
import platform
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trial import Timer, Trial

Tensor = Any  # PyTorch is optional, so its types are not at hand
Function = Callable[..., Any]
Frameworks = dict[str, dict[str, Function]]  # by contender, then by kernel
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def functions(torch: Any, wrap: Callable[[Function], Function]) -> dict[str, Function]:
    functional = torch.nn.functional

    def dt_gate_backward(d_gate: Tensor, alpha: Tensor, bias: Tensor, a: Tensor) -> Sequence[Tensor]:
        d_x = d_gate * a * torch.sigmoid(alpha + bias)
        return d_x, d_x.sum(0), (d_gate * functional.softplus(alpha + bias)).sum(0)

    def rmsnorm(x: Tensor, w: Tensor, eps: float) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], w, eps)

    def opgrad(u: Tensor, dx: Tensor, dy: Tensor, dz: Tensor, w3: Tensor, **metric: Tensor) -> Sequence[Tensor]:
        slopes = {"r": u @ dx, "s": dy.T @ u, "t": (dz.T @ u.flatten(2)).view(u.shape)}
        return [w3 * sum(metric[f"d{local}d{world}"] * slopes[local] for local in "rst") for world in "xyz"]

    @wrap
    def wkv7_step(s: Tensor, r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
        found = (s * a[:, :, None]).sum(-1, keepdim=True)
        s = s * w[:, :, None] + v[..., None] * k[:, :, None] + found * b[:, :, None]
        return s, (s * r[:, :, None]).sum(-1)

    @wrap
    def selective_step(h: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor, a: Tensor) -> Sequence[Tensor]:
        step = functional.softplus(dt)[..., None]
        h = h * torch.exp(step * a) + step * x[..., None] * b[:, None]
        return h, (h * c[:, None]).sum(-1)

    def scan(step: Function, state: Tensor, series: Sequence[Tensor], *fixed: Tensor) -> Sequence[Tensor]:
        """PyTorch has no kernel for these recurrences, so Python loops over the tokens."""
        outputs = []
        for now in zip(*(x.unbind(1) for x in series)):
            state, y = step(state, *now, *fixed)
            outputs.append(y)
        return torch.stack(outputs, 1), state

    return {
        "silu": wrap(lambda x: functional.silu(x)),
        "dt_gate": wrap(lambda alpha, bias, a: functional.softplus(alpha + bias) * a),
        "dt_gate_backward": wrap(dt_gate_backward),
        "rmsnorm": wrap(rmsnorm),
        "rmsnorm_f16": wrap(rmsnorm),
        "softmax": wrap(lambda x: x.softmax(-1)),
        "opgrad": wrap(opgrad),
        "matmul": wrap(lambda a, b: a @ b),
        "wkv7": lambda r, w, k, v, a, b, state_in: scan(wkv7_step, state_in, (r, w, k, v, a, b)),
        "selective_scan": lambda x, dt, a, b, c, state: scan(selective_step, state, (x, dt, b, c), a),
    }


def load() -> Frameworks:
    """Nothing if PyTorch is not installed."""
    if not importlib.util.find_spec("torch"):
        return {}
    # NumPy asks for huge pages for the other contenders' large buffers.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)
    inductor: Any = importlib.import_module("torch._inductor.config")
    inductor.compile_threads = 1  # a pool of compilers would still be starting while kernels are timed
    # Where its own probe of the compiler fails, torch.compile falls back to scalar code in silence.
    inductor.cpp.vec_isa_ok = True
    # conda-forge builds PyTorch with a separate SLEEF, which the code from torch.compile calls but does not link.
    if (sleef := Path(sys.prefix, "lib/libsleef.so")).exists():
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
    if platform.libc_ver()[0] == "glibc":
        # PyTorch allocates its outputs. If freed memory went back to the system, each call would pay for page faults.
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    return {
        "PyTorch": functions(torch, lambda function: function),
        "torch.compile": functions(torch, lambda function: torch.compile(function, dynamic=False)),
    }


def timer(contender: str, function: Function, trial: Trial) -> Timer:
    torch = importlib.import_module("torch")
    tensors = {name: torch.tensor(x) if x.ndim else float(x) for name, x in trial.given.items()}
    results = function(**tensors)
    results = [results] if torch.is_tensor(results) else results
    trial.check(contender, {name: y.numpy() for name, y in zip(trial.wanted, results, strict=True)})

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function(**tensors)
        return (time.perf_counter() - start) / calls

    return seconds


def timers(frameworks: Frameworks, trial: Trial) -> dict[str, Timer]:
    kernel = trial.kernel.name
    return {name: timer(name, known[kernel], trial) for name, known in frameworks.items() if kernel in known}
