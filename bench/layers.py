"""The layers of layers.ck: for each, its inputs and the same layer from PyTorch's operators."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention as attend


@dataclass
class Layer:
    sizes: str
    inputs: list[Tensor]
    rival: Callable[..., Tensor]
    subscripts: list[Tensor] = field(default_factory=list)  # which the kernel takes last


def normal(*shape: int, scale: float = 1) -> Tensor:
    return torch.randn(shape) * scale


def whole(*shape: int) -> Tensor:
    """Their sums are exact, so both sides take the same side of a ReLU."""
    return torch.randint(-3, 4, shape).float()


def window_attention() -> Layer:
    behind = torch.arange(3000)[:, None] - torch.arange(3000)
    mask = (behind >= 0) & (behind < 256)
    return Layer(
        "H=2 T=3000 D=64", [normal(2, 3000, 64) for _ in "qkv"], lambda *x: attend(*(a[None] for a in x), mask)[0]
    )


def linear_loss() -> Layer:
    target = torch.randint(12000, (1500,))
    inputs = [normal(1500, 384), normal(12000, 384, scale=0.05)]
    return Layer("N=1500 D=384 V=12000", inputs, lambda x, w: functional.cross_entropy(x @ w.T, target), [target])


def energy(x: Tensor, q: Tensor) -> Tensor:
    nearness = ((x[:, None] - x).square().sum(-1) + 0.01).rsqrt()
    return q @ (nearness * (1 - torch.eye(len(q)))) @ q


def conv_nhwc(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), b, padding=1).relu().permute(0, 2, 3, 1)


def gru(gates: Tensor, w: Tensor) -> Tensor:
    states = [gates.new_zeros(gates[:, 0, 0].shape)]
    for x in gates.unbind(1):
        u = (states[-1] @ w.flatten(0, 1).T).view_as(x)
        reset, keep = (x[:, :2] + u[:, :2]).sigmoid().unbind(1)
        states.append(torch.lerp((x[:, 2] + reset * u[:, 2]).tanh(), states[-1], keep))
    return torch.stack(states[1:], 1)


def embedding_bag() -> Layer:
    ids = torch.randint(20000, (512, 20))
    return Layer(
        "B=512 L=20 V=20000 D=64", [normal(20000, 64)], partial(functional.embedding_bag, ids, mode="sum"), [ids]
    )


def experts() -> Layer:
    picks = torch.randint(8, (256, 2))
    order, counts = picks.flatten().argsort(), picks.flatten().bincount(minlength=8).tolist()

    def rival(x: Tensor, w: Tensor, gate: Tensor) -> Tensor:
        rows = torch.cat([functional.linear(*pair) for pair in zip(x[order // 2].split(counts), w.unbind())])
        return torch.zeros(256, 512).index_add(0, order // 2, rows * gate.flatten()[order, None])

    return Layer("N=256 U=2 E=8 O=512 D=256", [normal(256, 256), normal(8, 512, 256), normal(256, 2)], rival, [picks])


def bilinear(x: Tensor, at: Tensor) -> Tensor:
    return functional.grid_sample(x, (at / 31.5 - 1)[:, None], align_corners=True)[:, :, 0]


LAYERS: dict[str, Callable[[], Layer]] = {
    "grouped_attention": lambda: Layer(
        "B=2 H=8 G=2 T=700 D=64",
        [normal(2, heads, 700, 64) for heads in (8, 2, 2)],
        partial(attend, is_causal=True, enable_gqa=True),
    ),
    "cross_attention": lambda: Layer(
        "N=1500 M=3000 D=80",
        [normal(rows, 80) for rows in (1500, 3000, 3000)],
        lambda *x: attend(*(a[None, None] for a in x))[0, 0],
    ),
    "window_attention": window_attention,
    "linear_loss": linear_loss,
    "energy": lambda: Layer("N=2000", [normal(2000, 3), torch.rand(2000)], energy),
    "mlp": lambda: Layer(
        "N=3000 D=128 F=512",
        [whole(3000, 128), whole(512, 128), normal(128, 512)],
        lambda x, u, w: (x @ u.T).relu() @ w.T,
    ),
    "conv_nhwc": lambda: Layer(
        "N=8 H=28 W=28 I=96 O=128", [whole(8, 28, 28, 96), whole(3, 3, 96, 128), normal(128)], conv_nhwc
    ),
    "conv_strided": lambda: Layer(
        "N=4 I=64 O=128 H=28 W=28",
        [normal(4, 64, 56, 56), normal(128, 64, 3, 3)],
        partial(functional.conv2d, stride=2, padding=1),
    ),
    "conv_causal": lambda: Layer(
        "N=4 I=128 O=128 T=1000 K=5",
        [normal(4, 128, 1000), normal(128, 128, 5)],
        lambda x, w: functional.conv1d(functional.pad(x, (4, 0)), w),
    ),
    "conv_depthwise": lambda: Layer(
        "N=4 C=96 H=56 W=56",
        [normal(4, 96, 56, 56), normal(96, 3, 3)],
        lambda x, w: functional.conv2d(x, w[:, None], padding=1, groups=96),
    ),
    "max_pool": lambda: Layer(
        "N=4 C=64 H=56 W=56", [normal(4, 64, 112, 112)], lambda x: functional.max_pool2d(x, 3, 2, 1)
    ),
    "gru": lambda: Layer("B=16 T=100 H=200", [normal(16, 100, 3, 200), normal(3, 200, 200, scale=0.07)], gru),
    "embedding_bag": embedding_bag,
    "experts": experts,
    "bilinear": lambda: Layer(
        "N=2 C=32 H=64 W=64 P=4096",
        [normal(2, 32, 64, 64), torch.randint(63, (2, 4096, 2)) + 0.1 + 0.8 * torch.rand(2, 4096, 2)],
        bilinear,
    ),
}
