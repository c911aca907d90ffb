"""Trains transformers' Qwen3-Next for a few steps, as it is and with its token mixers and its loss from ckgen's
library, and compares the losses. No backward pass is written: autograd gets the derived ones."""

import argparse
import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import ckgen
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, Qwen3NextConfig, Qwen3NextForCausalLM
from transformers.models.qwen3_next import modeling_qwen3_next

LIBRARY = ckgen.parse("""
import "attention.ck"
import "recurrences.ck"
import "training.ck"
kernel attend = causal_attention
kernel remember = gated_delta_rule_forward
kernel loss = cross_entropy
""")
STEPS, TOLERANCE, VOCABULARY, HEAD_SIZE = 4, 1e-4, 4096, 128

Step = Callable[[], float]


def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    q, k = (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for each in (q, k))
    y, state = LIBRARY["remember"](q, k, v, g, beta, q.new_zeros(len(q), q.shape[2], HEAD_SIZE, HEAD_SIZE))
    return y, state


def attention(_module: Any, q: Tensor, k: Tensor, v: Tensor, *_mask: Any, **_: Any) -> tuple[Tensor, None]:
    """The sequences have no padding, so the mask is the causal one."""
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    return LIBRARY["attend"](*(each.flatten(0, 1) for each in (q, k, v))).view_as(q).transpose(1, 2), None


def plain_loss(model: Any, tokens: Tensor) -> Tensor:
    return functional.cross_entropy(
        model(tokens[:, :-1], use_cache=False).logits.flatten(0, 1), tokens[:, 1:].flatten()
    )


def loss_with_kernels(model: Any, tokens: Tensor) -> Tensor:
    with mock.patch.object(modeling_qwen3_next, "torch_chunk_gated_delta_rule", delta_rule):
        logits = model(tokens[:, :-1], use_cache=False).logits
    losses: Tensor = LIBRARY["loss"](logits.flatten(0, 1), tokens[:, 1:].flatten().int())
    return losses.mean()


def train(model: Any, optimiser: torch.optim.Optimizer, find_loss: Callable[[Any], Tensor]) -> float:
    optimiser.zero_grad()
    loss = find_loss(model)
    loss.backward()
    optimiser.step()
    return float(loss.item())


def make_steps(length: int, width: int) -> dict[str, Step]:
    """A step of each way, from the same seeded weights: three layers of the delta rule, and one of attention."""
    torch.manual_seed(0)
    heads = max(width // HEAD_SIZE, 1)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": width, "intermediate_size": 2 * width, "head_dim": HEAD_SIZE}
    sizes |= {"num_attention_heads": 2 * heads, "num_key_value_heads": heads}
    sizes |= {"linear_num_key_heads": heads, "linear_num_value_heads": 2 * heads}
    plain = Qwen3NextForCausalLM(Qwen3NextConfig(**sizes, num_hidden_layers=4, mlp_only_layers=[0, 1, 2, 3]))
    ours, tokens = copy.deepcopy(plain), torch.randint(VOCABULARY, (1, length + 1))
    AttentionInterface.register("ckgen", attention)
    ours.set_attn_implementation("ckgen")
    ways = {"transformers": (plain, plain_loss), "ckgen": (ours, loss_with_kernels)}
    return {
        name: partial(train, model, torch.optim.SGD(model.parameters(), 0.5), partial(loss, tokens=tokens))
        for name, (model, loss) in ways.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--width", type=int, default=512)
    options = parser.parse_args()
    steps, matches = make_steps(options.tokens, options.width), True
    for number in range(STEPS):
        theirs, ours = (step() for step in steps.values())
        matches &= abs(ours - theirs) <= TOLERANCE * theirs
        print(f"step {number}: transformers {theirs:.6f}, ckgen {ours:.6f}")
    return not matches


if __name__ == "__main__":
    sys.exit(main())
