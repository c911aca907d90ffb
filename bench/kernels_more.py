"""Inputs and NumPy references for the kernels that have no hand-tuned rival."""

import numpy as np
from kernels import element_inputs, local_gradient, norm_inputs, root_mean_square, softmax, softplus
from workload import SPECS, Array, Arrays, Kernel, Random, normal, uniform

COEFFICIENTS = "h1 h2 mass g11 g22 g33 g12 g13 g23"


def shift_inputs(random: Random, B: int, T: int, C: int) -> Arrays:
    return {"x": normal(random, B, T, C), "last": normal(random, B, C), "mix": uniform(random, 0, 1, C)}


def token_shift(x: Array, last: Array, mix: Array) -> Arrays:
    return {"y": x + (np.concatenate([last[:, None], x[:, :-1]], 1) - x) * mix}


def wkv6_inputs(random: Random, B: int, T: int, H: int, S: int) -> Arrays:
    given = {name: normal(random, B, T, H, S) for name in "rkv"} | {"w": uniform(random, 0.55, 1, B, T, H, S)}
    return given | {"u": normal(random, H, S), "state": normal(random, B, H, S, S)}


def wkv6(r: Array, w: Array, k: Array, v: Array, u: Array, state: Array) -> Arrays:
    y = np.zeros(r.shape)
    for t in range(r.shape[1]):
        written = k[:, t, ..., None] * v[:, t, :, None]
        y[:, t] = (r[:, t, :, None] @ (u[..., None] * written + state))[:, :, 0]
        state = state * w[:, t, ..., None] + written
    return {"y": y, "state": state}


def delta_inputs(random: Random, B: int, T: int, H: int, S: int) -> Arrays:
    # Keys of about unit length keep the state bounded however often the kernel is called.
    given = {name: normal(random, B, T, H, S) for name in "qv"} | {"k": normal(random, B, T, H, S, scale=S**-0.5)}
    given |= {"gate": uniform(random, -0.5, -0.01, B, T, H), "beta": uniform(random, 0, 1, B, T, H)}
    return given | {"state": normal(random, B, H, S, S)}


def gated_delta_rule(q: Array, k: Array, v: Array, gate: Array, beta: Array, state: Array) -> Arrays:
    y = np.zeros(q.shape)
    for t in range(q.shape[1]):
        state = state * np.exp(gate[:, t, :, None, None])
        delta = beta[:, t, :, None, None] * (v[:, t, :, None] - k[:, t, :, None] @ state)
        state = state + k[:, t, ..., None] * delta
        y[:, t] = (q[:, t, :, None] @ state)[:, :, 0] / np.sqrt(q.shape[-1])
    return {"y": y, "state": state}


def mamba2_inputs(random: Random, B: int, T: int, H: int, P: int, S: int) -> Arrays:
    given = {"x": normal(random, B, T, H, P), "dt": normal(random, B, T, H), "state": normal(random, B, H, P, S)}
    given |= {"a": uniform(random, -2, -0.1, H), "skip": normal(random, H)}
    return given | {name: normal(random, B, T, S) for name in "bc"}


def mamba2_scan(x: Array, dt: Array, a: Array, skip: Array, b: Array, c: Array, state: Array) -> Arrays:
    y, step = skip[:, None] * x, softplus(dt)[..., None, None]
    for t in range(x.shape[1]):
        state = state * np.exp(step[:, t] * a[:, None, None]) + step[:, t] * x[:, t, ..., None] * b[:, t, None, None]
        y[:, t] += (state @ c[:, t, None, :, None])[..., 0]
    return {"y": y, "state": state}


def attention_inputs(random: Random, H: int, T: int, D: int) -> Arrays:
    return {name: normal(random, H, T, D) for name in "qkv"}


def causal_attention(q: Array, k: Array, v: Array) -> Arrays:
    score = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    return {"y": softmax(np.where(np.tri(q.shape[1], dtype=bool), score, -np.inf)) @ v}


def rope_inputs(random: Random, T: int, H: int, P: int) -> Arrays:
    angle = uniform(random, -np.pi, np.pi, T, P)
    return {"x": normal(random, T, H, P, 2), "cosine": np.cos(angle), "sine": np.sin(angle)}


def rope_interleaved(x: Array, cosine: Array, sine: Array) -> Arrays:
    turned = (x[..., 0] + 1j * x[..., 1]) * (cosine + 1j * sine)[:, None]
    return {"y": np.stack([turned.real, turned.imag], -1)}


def linear_inputs(random: Random, M: int, N: int, K: int) -> Arrays:
    return {"x": normal(random, M, K), "w": normal(random, N, K), "bias": normal(random, N)}


def matvec_inputs(random: Random, N: int, K: int) -> Arrays:
    return {"w": normal(random, N, K), "x": normal(random, K)}


def quantise_inputs(random: Random, NB: int) -> Arrays:
    # No value is near a tie, where contenders could rightly round differently.
    levels = random.integers(-126, 127, (NB, 32)) + random.uniform(-0.4, 0.4, (NB, 32))
    levels[np.arange(NB), random.integers(0, 32, NB)] = random.choice([-127, 127], NB)
    return {"x": levels.astype(np.float32) * uniform(random, 0.01, 1, NB, 1)}


def quantise_q8(x: Array) -> Arrays:
    scale = np.abs(x).max(1) / 127
    return {"q": np.rint(x / scale[:, None]).astype(np.int8), "scale": scale}


def q8_inputs(random: Random, N: int, NB: int) -> Arrays:
    given = {"w_scale": uniform(random, 0, 0.01, N, NB), "x_scale": uniform(random, 0, 0.01, NB)}
    given["w"] = random.integers(-127, 128, (N, NB, 32), np.int8)
    given["x"] = random.integers(-127, 128, (NB, 32), np.int8)
    return given


def matvec_q8(w: Array, w_scale: Array, x: Array, x_scale: Array) -> Arrays:
    return {"y": ((w * x).sum(-1) * w_scale) @ x_scale}


def add_rmsnorm(x: Array, residual: Array, w: Array, eps: Array) -> Arrays:
    stream = x + residual
    return {"stream": stream, "y": stream / root_mean_square(stream, eps) * w}


def rmsnorm_backward(d_y: Array, x: Array, w: Array, eps: Array) -> Arrays:
    norm = root_mean_square(x, eps)
    d_x = d_y * w / norm - x * (d_y * w * x).mean(-1, keepdims=True) / norm**3
    return {"d_x": d_x, "d_w": (d_y * x / norm).sum(0)}


def entropy_inputs(random: Random, N: int, V: int) -> Arrays:
    target = random.integers(0, V, N, np.int32)
    target[-1] = -100
    return {"logits": normal(random, N, V, scale=3), "target": target}


def cross_entropy(logits: Array, target: Array) -> Arrays:
    chance = softmax(logits)[np.arange(len(target)), target.clip(0)]
    return {"loss": np.where(target >= 0, -np.log(chance), 0)}


def helmholtz(u: Array, dx: Array, dy: Array, dz: Array, h1: Array, h2: Array, mass: Array, **g: Array) -> Arrays:
    r, s, t = local_gradient(u, dx, dy, dz).values()
    w = h2 * mass * u + (h1 * (g["g11"] * r + g["g12"] * s + g["g13"] * t)) @ dx.T
    w += dy @ (h1 * (g["g12"] * r + g["g22"] * s + g["g23"] * t))
    return {"w": w + np.einsum("kl,elji->ekji", dz, h1 * (g["g13"] * r + g["g23"] * s + g["g33"] * t))}


def interpolate_inputs(random: Random, E: int, LX: int, LY: int) -> Arrays:
    return {"u": normal(random, E, LX, LX, LX, dtype=np.float64), "basis": normal(random, LX, LY, dtype=np.float64)}


def interpolate(u: Array, basis: Array) -> Arrays:
    return {"v": np.einsum("ecba,ck,bj,ai->ekji", u, basis, basis, basis, optimize=True)}


TOKEN_SHIFT = Kernel(SPECS / "rwkv6.ck", "token_shift", "x last mix y", "B T C", shift_inputs, token_shift)
WKV6 = Kernel(SPECS / "rwkv6.ck", "wkv6", "r w k v u state y", "B T H S", wkv6_inputs, wkv6)
GATED_DELTA_RULE = Kernel(
    SPECS / "matrix_states.ck", "gated_delta_rule", "q k v gate beta state y", "B T H S", delta_inputs, gated_delta_rule
)
MAMBA2_SCAN = Kernel(
    SPECS / "matrix_states.ck", "mamba2_scan", "x dt a skip b c state y", "B T H P S", mamba2_inputs, mamba2_scan
)
CAUSAL_ATTENTION = Kernel(
    SPECS / "attention.ck", "causal_attention", "q k v y", "H T D", attention_inputs, causal_attention
)
ROPE_INTERLEAVED = Kernel(
    SPECS / "attention.ck", "rope_interleaved", "x cosine sine y", "T H P", rope_inputs, rope_interleaved
)
LINEAR = Kernel(
    SPECS / "linear.ck", "linear", "x w bias y", "M N K", linear_inputs, lambda x, w, bias: {"y": x @ w.T + bias}
)
MATVEC = Kernel(SPECS / "linear.ck", "matvec", "w x y", "N K", matvec_inputs, lambda w, x: {"y": w @ x})
QUANTISE_Q8 = Kernel(SPECS / "linear.ck", "quantise_q8", "x q scale", "NB", quantise_inputs, quantise_q8)
MATVEC_Q8 = Kernel(SPECS / "linear.ck", "matvec_q8", "w w_scale x x_scale y", "N NB", q8_inputs, matvec_q8)
ADD_RMSNORM = Kernel(
    SPECS / "training.ck",
    "add_rmsnorm",
    "x residual w eps stream y",
    "N D",
    lambda random, N, D: norm_inputs(random, N, D) | {"residual": normal(random, N, D)},
    add_rmsnorm,
)
RMSNORM_BACKWARD = Kernel(
    SPECS / "training.ck",
    "rmsnorm_backward",
    "d_y x w eps d_x d_w",
    "N D",
    lambda random, N, D: norm_inputs(random, N, D) | {"d_y": normal(random, N, D)},
    rmsnorm_backward,
)
CROSS_ENTROPY = Kernel(
    SPECS / "training.ck", "cross_entropy", "logits target loss", "N V", entropy_inputs, cross_entropy
)
HELMHOLTZ = Kernel(
    SPECS / "spectral.ck",
    "helmholtz",
    f"w u dx dy dz {COEFFICIENTS}",
    "E LX",
    lambda random, E, LX: element_inputs(random, E, LX, COEFFICIENTS.split()),
    helmholtz,
    1e-12,
)
INTERPOLATE = Kernel(
    SPECS / "spectral.ck", "interpolate", "v u basis", "E LX LY", interpolate_inputs, interpolate, 1e-12
)
