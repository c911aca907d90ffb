"""Checks the layers of blocks.ck against PyTorch, in values and gradients. With --time, also races each against PyTorch
and against the kernels that it calls, called one by one."""

import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from timeit import timeit

import ckgen
import torch
from torch import Tensor
from torch.nn import functional

EPS = 1e-5
Tensors = dict[str, Tensor]
Results = tuple[Tensor, ...]
Layer = Callable[[Tensors], Results]


def transformer_inputs(tokens: int, heads: int, size: int) -> Tensors:
    channels, angles = heads * size, torch.arange(tokens)[:, None] * 1e4 ** (-torch.arange(0, size, 2) / size)
    given = {"x": torch.randn(tokens, channels), "gains": torch.rand(2, channels) + 0.5}
    given |= {"attend": matrices(4, channels, channels), "cosine": angles.cos(), "sine": angles.sin()}
    wide = channels * 8 // 3
    return given | {
        "w_gate": matrices(channels, wide),
        "w_up": matrices(channels, wide),
        "w_down": matrices(wide, channels),
    }


def rwkv7_inputs(batch: int, tokens: int, heads: int, size: int, rank: int) -> Tensors:
    channels = heads * size
    given = {name: torch.randn(batch * tokens, channels) for name in ("x", "first_value")}
    given |= {"last": torch.randn(2, batch, channels), "state_in": matrices(batch, heads, size, size)}
    given |= {
        "gains": torch.rand(2, channels) + 0.5,
        "biases": torch.randn(2, channels),
        "mixes": torch.rand(7, channels),
    }
    given |= {"project": matrices(4, channels, channels), "downs": matrices(4, channels, rank)}
    given |= {
        "ups": matrices(4, rank, channels),
        "before": torch.rand(5, channels),
        "after": torch.rand(3, heads, size),
    }
    return given | {"w_up": matrices(channels, 4 * channels), "w_down": matrices(4 * channels, channels)}


def matrices(*shape: int) -> Tensor:
    return torch.randn(shape) / shape[-2] ** 0.5


def torch_transformer(given: Tensors) -> Results:
    x, gains, attend, cosine, sine, w_gate, w_up, w_down = given.values()
    (tokens, channels), pairs = x.shape, cosine.shape[1]
    q, k, v = functional.rms_norm(x, [channels], gains[0], EPS) @ attend[:3]
    turn = torch.complex(cosine, sine)[:, None]
    q, k = (torch.view_as_real(torch.view_as_complex(each.view(tokens, -1, pairs, 2)) * turn) for each in (q, k))
    q, k, v = (each.view(1, tokens, -1, 2 * pairs).transpose(1, 2) for each in (q, k, v))
    heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    stream = x + heads.transpose(1, 2).reshape(x.shape) @ attend[3]
    normed = functional.rms_norm(stream, [channels], gains[1], EPS)
    return (stream + (functional.silu(normed @ w_gate) * (normed @ w_up)) @ w_down,)


def torch_rwkv7(given: Tensors) -> Results:
    x, first_value, last, state_in, gains, biases, mixes, project, downs, ups, before, after, w_up, w_down = (
        given.values()
    )
    batch, heads, size, _ = state_in.shape

    def shifted(stream: Tensor, at: int, mixes: Tensor) -> list[Tensor]:
        normed = functional.layer_norm(stream, x.shape[1:], gains[at], biases[at], EPS).view(batch, -1, heads * size)
        previous = torch.cat([last[at, :, None], normed[:, :-1]], 1)
        return [torch.lerp(normed, previous, mix).view(x.shape) for mix in mixes]

    for_r, for_w, for_k, for_v, for_a, for_g = shifted(x, 0, mixes[:6])
    r, key, v = for_r @ project[0], for_k @ project[1], for_v @ project[2]
    w = (-(-functional.softplus(-before[0] - (for_w @ downs[0]).tanh() @ ups[0]) - 0.5).exp()).exp()
    rate = (before[1] + for_a @ downs[1] @ ups[1]).sigmoid()
    v = torch.lerp(v, first_value, (before[2] + for_v @ downs[2] @ ups[2]).sigmoid())
    steps = (r, w, key * (1 + (rate - 1) * before[4]), v, key * before[3], rate)
    r, w, k, v, removed, rate = (each.view(batch, -1, heads, 1, size) for each in steps)
    unit, state, outputs = functional.normalize(removed, dim=-1), state_in, []
    for t in range(r.shape[1]):
        state = state * w[:, t] - state @ unit[:, t].mT @ (unit[:, t] * rate[:, t]) + v[:, t].mT @ k[:, t]
        outputs.append(state @ r[:, t].mT)
    mixed = functional.group_norm(torch.stack(outputs, 1).view(x.shape), heads, *after[:2].flatten(1), 64 * EPS)
    bonus = ((r * k * after[2, :, None]).sum(-1, True) * v).view(x.shape)
    stream = x + ((mixed + bonus) * ((for_g @ downs[3]).sigmoid() @ ups[3])) @ project[3]
    return stream + (shifted(stream, 1, mixes[6:])[0] @ w_up).relu().square() @ w_down, state


@cache
def piece(name: str) -> ckgen.Kernel:
    """A kernel of blocks.ck, or one that it imports."""
    return ckgen.parse(f'import "blocks.ck"\nkernel piece = {name}', include=[Path(__file__).parent])["piece"]


def whole_transformer(given: Tensors) -> Results:
    return (piece("transformer_layer")(**given),)


def whole_rwkv7(given: Tensors) -> Results:
    return tuple(piece("rwkv7_block")(**given))


def transformer_in_pieces(given: Tensors) -> Results:
    x, gains, attend, cosine, sine, w_gate, w_up, w_down = given.values()
    (tokens, pairs), matmul = cosine.shape, piece("matmul")
    normed = piece("rmsnorm")(x, gains[0], EPS)
    q, k, v = (matmul(normed, matrix).view(tokens, -1, pairs, 2) for matrix in attend[:3])
    q, k = (piece("rope_interleaved")(each, cosine, sine) for each in (q, k))
    heads = piece("causal_attention")(*(each.flatten(2).transpose(0, 1) for each in (q, k, v)))
    stream, normed = piece("add_rmsnorm")(matmul(heads.transpose(0, 1).flatten(1), attend[3]), x, gains[1], EPS)
    return (stream + matmul(piece("swiglu")(matmul(normed, w_gate), matmul(normed, w_up)), w_down),)


def rwkv7_in_pieces(given: Tensors) -> Results:
    x, first_value, last, state_in, gains, biases, mixes, project, downs, ups, before, after, w_up, w_down = (
        given.values()
    )
    (batch, heads, _, _), matmul, shifted = state_in.shape, piece("matmul"), piece("shifted")
    normed = piece("layernorm")(x, gains[0], biases[0], EPS)
    for_r, for_w, for_k, for_v, for_a, for_g = (shifted(normed, last[0], mix) for mix in mixes[:6])
    r, key, value = (matmul(each, matrix) for each, matrix in zip((for_r, for_k, for_v), project))
    kinds = {"squashed_low_rank": [for_w], "low_rank": [for_a, for_v], "gate_low_rank": [for_g]}
    inputs = [(name, each) for name, group in kinds.items() for each in group]
    decay, rate, blend, gate = (piece(name)(each, down, up) for (name, each), down, up in zip(inputs, downs, ups))
    w, k, v, a, b = piece("recurrence_inputs")(key, value, first_value, decay, rate, blend, before, B=batch, H=heads)
    mixed, state = piece("wkv7")(r.view(w.shape), w, k, v, a, b, state_in)
    stream = x + matmul(piece("recurrence_output")(mixed, r.view(w.shape), k, v, gate, after), project[3])
    normed = piece("layernorm")(stream, gains[1], biases[1], EPS)
    return piece("channel_mix")(shifted(normed, last[1], mixes[6]), stream, w_up, w_down), state


Ways = dict[str, Layer]
TRANSFORMER: Ways = {"one kernel": whole_transformer, "pieces": transformer_in_pieces, "PyTorch": torch_transformer}
RWKV7: Ways = {"one kernel": whole_rwkv7, "pieces": rwkv7_in_pieces, "PyTorch": torch_rwkv7}


def with_gradients(layer: Layer, given: Tensors) -> Results:
    """The results, and the gradient of half the sum of their squares by each input."""
    leaves = {name: value.detach().requires_grad_() for name, value in given.items()}
    results = layer(leaves)
    return *results, *torch.autograd.grad(results, list(leaves.values()), [each.detach() for each in results])


def check(ways: Ways, given: Tensors) -> None:
    exact = with_gradients(ways["PyTorch"], {name: value.double() for name, value in given.items()})
    pairs = zip(with_gradients(ways["one kernel"], given), exact, strict=True)
    worst = max(((ours - theirs).abs().max() / theirs.abs().max()).item() for ours, theirs in pairs)
    assert worst < 2e-5, worst
    print(f"{len(exact)} results and gradients are within {worst:.1e} of PyTorch's in f64")


def race(name: str, ways: Ways, given: Tensors) -> None:
    """Prints the least time of several rounds, in which the ways take turns."""
    for title, run in (
        ("forward", lambda layer: layer(given)),
        ("training", lambda layer: with_gradients(layer, given)),
    ):
        rounds = [[timeit(partial(run, layer), number=1) for layer in ways.values()] for _ in range(9)]
        print(
            name, title, *(f"| {way} {1e3 * min(times):.2f} ms" for way, times in zip(ways, zip(*rounds))), flush=True
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    check(TRANSFORMER, transformer_inputs(tokens=19, heads=3, size=16))
    check(RWKV7, rwkv7_inputs(batch=2, tokens=9, heads=2, size=16, rank=8))
    for tokens in (1, 32, 256) if "--time" in sys.argv else ():
        race(f"transformer, {tokens} tokens,", TRANSFORMER, transformer_inputs(tokens, heads=12, size=64))
        race(f"RWKV-7, {tokens} tokens,", RWKV7, rwkv7_inputs(1, tokens, heads=12, size=64, rank=64))
