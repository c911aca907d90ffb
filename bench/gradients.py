"""The section `gradients`: derived backward passes, against hand-derived specs, the forward pass and autograd."""

import ctypes
import importlib
import time
from dataclasses import replace
from functools import partial

import kernels
import numpy as np
import pytorch
from race import CACHE, MEMORY
from runner import Runner
from table import Figures, Table
from timing import Timings
from trial import Timer, Trial
from workload import SPECS, Array, Arrays, Kernel, Random, Workload, normal

SERIES = ("r", "w", "k", "v", "a", "b")


def silu_backward(x: Array, d_y: Array) -> Arrays:
    gate = kernels.sigmoid(x)
    return {"d_x": d_y * gate * (1 + x * (1 - gate))}


def wkv7_inputs(random: Random, B: int, T: int, H: int, S: int) -> Arrays:
    seeds = {"d_y": normal(random, B, T, H, S), "d_state_out": normal(random, B, H, S, S)}
    return kernels.wkv7_inputs(random, B, T, H, S) | seeds


def wkv7_backward(state_in: Array, d_y: Array, d_state_out: Array, **series: Array) -> Arrays:
    def across(state: Array, vector: Array) -> Array:
        return np.asarray(state @ vector[..., None])[..., 0]

    def down(vector: Array, state: Array) -> Array:
        return np.asarray(vector[..., None, :] @ state)[..., 0, :]

    def outer(rows: Array, columns: Array) -> Array:
        return np.asarray(rows[..., None] * columns[..., None, :])

    steps, states = [[series[name][:, t] for name in SERIES] for t in range(d_y.shape[1])], [state_in]
    for _, w, k, v, a, b in steps:
        states.append(states[-1] * w[:, :, None] + outer(v, k) + outer(across(states[-1], a), b))
    d_s, slopes = d_state_out, np.zeros((len(SERIES), *d_y.shape))
    for t, (r, w, k, v, a, b) in reversed(list(enumerate(steps))):
        old, d_s = states[t], d_s + outer(d_y[:, t], r)
        d_r, d_w, d_found = down(d_y[:, t], states[t + 1]), (d_s * old).sum(-2), across(d_s, b)
        slopes[:, :, t] = d_r, d_w, down(v, d_s), across(d_s, k), down(d_found, old), down(across(old, a), d_s)
        d_s = d_s * w[:, :, None] + outer(d_found, a)
    return {f"d_{name}": slope for name, slope in zip(SERIES, slopes)} | {"d_state_in": d_s}


SILU_BACKWARD = Kernel(
    SPECS / "gates.ck",
    "silu_backward",
    "d_y x d_x",
    "N D",
    lambda random, N, D: kernels.row_inputs(random, N, D) | {"d_y": normal(random, N, D)},
    silu_backward,
)
BY_HAND = {"silu_grad": SILU_BACKWARD, "dt_gate_grad": kernels.DT_GATE_BACKWARD}
SILU_GRAD = replace(SILU_BACKWARD, name="silu_grad", parameters="x d_y d_x")
DT_GATE_GRAD = replace(
    kernels.DT_GATE_BACKWARD, name="dt_gate_grad", parameters="alpha bias a d_gate d_alpha d_bias d_a"
)
WKV7_BACKWARD = Kernel(
    SPECS / "wkv7_training.ck",
    "wkv7_backward",
    "r w k v a b state_in d_y d_state_out d_r d_w d_k d_v d_a d_b d_state_in",
    "B T H S",
    wkv7_inputs,
    wkv7_backward,
)


def against_hand(runner: Runner, workload: Workload) -> Figures:
    trial, timers = Trial(runner.toolchain, workload), {}
    for name, kernel in [("derived", workload.kernel), ("by hand", BY_HAND[workload.kernel.name])]:
        timers[name] = trial.timer(name, runner.toolchain.generated(kernel), kernel.parameters)
    timings = Timings(timers, runner.rounds)
    times = {f"{name}, µs": timings.microseconds(name) for name in timers}
    return times | {"speed": timings.speed("derived", "by hand")}


def autograd_timer(forward: pytorch.Function, trial: Trial) -> Timer:
    """Only the backward pass is timed, though ckgen's has to repeat the forward one."""
    torch = importlib.import_module("torch")
    inputs = {name: torch.tensor(trial.given[name], requires_grad=True) for name in (*SERIES, "state_in")}
    seeds = [torch.tensor(trial.given[name]) for name in ("d_y", "d_state_out")]
    backward = partial(torch.autograd.grad, forward(**inputs), list(inputs.values()), seeds, retain_graph=True)
    trial.check("PyTorch", {f"d_{name}": slope.numpy() for name, slope in zip(inputs, backward())})

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            backward()
        return (time.perf_counter() - start) / calls

    return seconds


def recurrence(runner: Runner, workload: Workload) -> Figures:
    toolchain = runner.toolchain
    trial, forward = Trial(toolchain, workload), Trial(toolchain, kernels.WKV7.at("", *workload.sizes))
    timers = {
        "backward": trial.timer("backward", toolchain.generated(workload.kernel)),
        "forward": forward.timer("forward", toolchain.generated(kernels.WKV7)),
    }
    if runner.use_torch and (frameworks := pytorch.load()):
        timers["PyTorch"] = autograd_timer(frameworks["PyTorch"]["wkv7"], trial)
    timings = Timings(timers, runner.rounds)
    figures = {f"{name}, µs": timings.microseconds(name) for name in timers}
    figures["over forward"] = timings.speed("forward", "backward")
    return figures | ({"over PyTorch": timings.speed("backward", "PyTorch")} if "PyTorch" in timers else {})


def workspace(runner: Runner, workload: Workload) -> Figures:
    measure = ctypes.CFUNCTYPE(ctypes.c_int64)(runner.toolchain.generated(workload.kernel, suffix="_workspace") or 0)
    return {"KiB": measure(*map(ctypes.c_int64, workload.sizes), 1) // 1024}


def gradients(runner: Runner) -> None:
    gates = [each.at(*note) for each in (SILU_GRAD, DT_GATE_GRAD) for note in [("cache", *CACHE), ("memory", *MEMORY)]]
    short, long = WKV7_BACKWARD.at("short", 1, 1024, 8, 64), WKV7_BACKWARD.at("long", 1, 16384, 8, 64)
    caption = "The speed of a derived backward pass, with that of the spec that was derived by hand as 1."
    tables = [(Table("derived", caption, ["derived, µs", "by hand, µs", "speed"], "speed"), against_hand, gates)]
    caption = "The backward pass's time with the forward one's as 1, and its speed with that of PyTorch's as 1."
    columns = ["backward, µs", "forward, µs", "PyTorch, µs", "over forward", "over PyTorch"]
    tables += [(Table("recurrence", caption, columns), recurrence, [short])]
    tables += [(Table("workspace", "The workspace for one thread.", ["KiB"]), workspace, [short, long])]
    for table, measure, workloads in tables:
        runner.fill(table, [(each.name, each.describe(), partial(measure, runner, each)) for each in workloads])
