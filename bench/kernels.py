"""Inputs and NumPy references for the kernels of the race."""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from workload import SPECS, Array, Arrays, Kernel, Random, normal, uniform

METRIC = [f"d{local}d{world}" for world in "xyz" for local in "rst"]


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0, x))


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-softplus(-x)))


def softmax(x: Array) -> Array:
    weight = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weight / weight.sum(-1, keepdims=True))


def root_mean_square(x: Array, eps: Array) -> Array:
    return np.asarray(np.sqrt((x * x).mean(-1, keepdims=True) + eps))


def row_inputs(random: Random, N: int, D: int) -> Arrays:
    return {"x": normal(random, N, D, scale=3)}


def gate_inputs(random: Random, N: int, D: int) -> Arrays:
    return {"alpha": normal(random, N, D, scale=8), "bias": normal(random, D), "a": normal(random, D)}


def gate_backward(d_gate: Array, alpha: Array, bias: Array, a: Array) -> Arrays:
    d_x = d_gate * a * sigmoid(alpha + bias)
    return {"d_alpha": d_x, "d_bias": d_x.sum(0), "d_a": (d_gate * softplus(alpha + bias)).sum(0)}


def norm_inputs(random: Random, N: int, D: int, dtype: DTypeLike = np.float32) -> Arrays:
    return {"x": normal(random, N, D, dtype=dtype), "w": normal(random, D, dtype=dtype), "eps": np.array(1e-6)}


def rmsnorm(x: Array, w: Array, eps: Array) -> Arrays:
    return {"y": x / root_mean_square(x, eps) * w}


def wkv7_inputs(random: Random, B: int, T: int, H: int, S: int) -> Arrays:
    given = {name: normal(random, B, T, H, S, scale=S**-0.5) for name in "rka"}
    given["b"] = -given["a"] * uniform(random, 0, 0.5, B, T, H, S)
    given["w"] = uniform(random, 0.55, 1, B, T, H, S)
    return given | {"v": normal(random, B, T, H, S), "state_in": normal(random, B, H, S, S)}


def wkv7(r: Array, w: Array, k: Array, v: Array, a: Array, b: Array, state_in: Array) -> Arrays:
    s, y = state_in, np.zeros(r.shape)
    for t in range(r.shape[1]):
        s = s * w[:, t, :, None] + v[:, t, ..., None] * k[:, t, :, None] + (s @ a[:, t, ..., None]) * b[:, t, :, None]
        y[:, t] = (s @ r[:, t, ..., None])[..., 0]
    return {"y": y, "state_out": s}


def scan_inputs(random: Random, B: int, T: int, C: int, S: int) -> Arrays:
    given = {name: normal(random, B, T, C) for name in ("x", "dt")} | {name: normal(random, B, T, S) for name in "bc"}
    return given | {"a": -np.abs(normal(random, C, S)), "state": normal(random, B, C, S)}


def selective_scan(x: Array, dt: Array, a: Array, b: Array, c: Array, state: Array) -> Arrays:
    y, step = np.zeros(x.shape), softplus(dt)[..., None]
    for t in range(x.shape[1]):
        state = state * np.exp(step[:, t] * a) + step[:, t] * x[:, t, :, None] * b[:, t, None]
        y[:, t] = (state * c[:, t, None]).sum(-1)
    return {"y": y, "state": state}


def element_inputs(random: Random, E: int, LX: int, fields: list[str]) -> Arrays:
    given = {name: normal(random, E, LX, LX, LX, dtype=np.float64) for name in ["u", *fields]}
    return given | {name: normal(random, LX, LX, dtype=np.float64) for name in ("dx", "dy", "dz")}


def opgrad_inputs(random: Random, E: int, LX: int) -> Arrays:
    return element_inputs(random, E, LX, METRIC) | {"w3": normal(random, LX, LX, LX, dtype=np.float64)}


def local_gradient(u: Array, dx: Array, dy: Array, dz: Array) -> Arrays:
    return {"r": u @ dx, "s": dy.T @ u, "t": np.einsum("lk,elji->ekji", dz, u)}


def opgrad(u: Array, dx: Array, dy: Array, dz: Array, w3: Array, **metric: Array) -> Arrays:
    slopes = local_gradient(u, dx, dy, dz)
    return {f"u{world}": w3 * sum(metric[f"d{local}d{world}"] * slopes[local] for local in "rst") for world in "xyz"}


def q4_inputs(random: Random, M: int, NB: int) -> Arrays:
    blocks = random.integers(0, 256, (M, NB, 18), np.uint8)
    blocks[..., :2] = normal(random, M, NB, 1, scale=0.05, dtype=np.float16).view(np.uint8)
    return {"blocks": blocks, "x": normal(random, NB, 2, 16)}


def matvec_q4_0(blocks: Array, x: Array) -> Arrays:
    scale = blocks[..., :2].astype(np.uint8).view(np.float16)[..., None]
    weights = np.stack([blocks[..., 2:] % 16, blocks[..., 2:] // 16], 2) - 8.0
    return {"y": (scale * weights * x).sum((1, 2, 3))}


SILU = Kernel(SPECS / "gates.ck", "silu", "x y", "N D", row_inputs, lambda x: {"y": x * sigmoid(x)}, 1e-5)
DT_GATE = Kernel(
    SPECS / "gates.ck",
    "dt_gate",
    "alpha bias a gate",
    "N D",
    gate_inputs,
    lambda alpha, bias, a: {"gate": softplus(alpha + bias) * a},
)
DT_GATE_BACKWARD = Kernel(
    SPECS / "gates.ck",
    "dt_gate_backward",
    "d_gate alpha bias a d_alpha d_bias d_a",
    "N D",
    lambda random, N, D: gate_inputs(random, N, D) | {"d_gate": normal(random, N, D)},
    gate_backward,
)
RMSNORM = Kernel(SPECS / "rmsnorm.ck", "rmsnorm", "x w eps y", "N D", norm_inputs, rmsnorm)
RMSNORM_F16 = Kernel(
    SPECS / "rmsnorm.ck", "rmsnorm_f16", "x w eps y", "N D", partial(norm_inputs, dtype=np.float16), rmsnorm, 6e-3
)
SOFTMAX = Kernel(SPECS / "transformer.ck", "softmax", "x y", "N D", row_inputs, lambda x: {"y": softmax(x)})
WKV7 = Kernel(SPECS / "wkv7.ck", "wkv7", "r w k v a b state_in y state_out", "B T H S", wkv7_inputs, wkv7)
SELECTIVE_SCAN = Kernel(
    SPECS / "ssm.ck", "selective_scan", "x dt a b c state y", "B T C S", scan_inputs, selective_scan
)
OPGRAD = Kernel(
    SPECS / "opgrad.ck", "opgrad", f"ux uy uz u dx dy dz {' '.join(METRIC)} w3", "E LX", opgrad_inputs, opgrad, 1e-12
)
MATMUL = Kernel(
    SPECS / "transformer.ck",
    "matmul",
    "a b c",
    "M N K",
    lambda random, M, N, K: {"a": normal(random, M, K), "b": normal(random, K, N)},
    lambda a, b: {"c": a @ b},
)
MATVEC_Q4_0 = Kernel(SPECS / "transformer.ck", "matvec_q4_0", "blocks x y", "M NB", q4_inputs, matvec_q4_0)
