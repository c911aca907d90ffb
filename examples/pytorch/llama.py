"""Replaces the norms and the gates of a Llama model with kernels, and compares its logits and gradients.

    python llama.py [MODEL]

MODEL is a name on the Hugging Face hub or a folder. `--seeded` takes random weights instead, with no download.
"""

import argparse
import copy
import sys
from pathlib import Path

import ckgen
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

LAYERS = ckgen.load(Path(__file__).with_name("layers.ck"))
# Of the largest value. A gradient has gone through the model twice, and its terms cancel.
TOLERANCE, GRADIENT_TOLERANCE = 2e-5, 1e-3


class Norm(torch.nn.Module):
    def __init__(self, original: torch.nn.Module) -> None:
        super().__init__()
        self.weight, self.eps = original.weight, original.variance_epsilon

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return LAYERS["rmsnorm"](x.flatten(0, -2), self.weight, self.eps).view_as(x)


class GatedFeedForward(torch.nn.Module):
    def __init__(self, original: torch.nn.Module) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = original.gate_proj, original.up_proj, original.down_proj

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, up = self.gate_proj(x), self.up_proj(x)
        return self.down_proj(LAYERS["swiglu"](gate.flatten(), up.flatten()).view_as(up))


def with_kernels(original: torch.nn.Module) -> torch.nn.Module:
    model = copy.deepcopy(original)
    model.model.norm = Norm(model.model.norm)
    for layer in model.model.layers:
        layer.input_layernorm = Norm(layer.input_layernorm)
        layer.post_attention_layernorm = Norm(layer.post_attention_layernorm)
        layer.mlp = GatedFeedForward(layer.mlp)
    return model


def seeded() -> tuple[torch.nn.Module, torch.Tensor]:
    """The architecture of SmolLM2-135M."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
    config = LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True)
    return LlamaForCausalLM(config), torch.randint(config.vocab_size, (1, 17))


def pretrained(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    text = "Write the mathematics once, and let the compiler write the kernel for each chip."
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), tokens


def train_step(model: torch.nn.Module, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    result = model(tokens, labels=tokens)
    result.loss.backward()
    return {"logits": result.logits.detach()} | {name: weight.grad for name, weight in model.named_parameters()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seeded", action="store_true")
    options = parser.parse_args()
    model, tokens = seeded() if options.seeded else pretrained(options.model)
    got, wanted = train_step(with_kernels(model), tokens), train_step(model, tokens)
    errors = {name: float((got[name] - value).abs().max() / value.abs().max()) for name, value in wanted.items()}
    matches = errors["logits"] <= TOLERANCE and all(error <= GRADIENT_TOLERANCE for error in errors.values())
    print(f"logits differ by {errors.pop('logits'):.1e} of the largest")
    print(f"{len(errors)} gradients differ by at most {max(errors.values()):.1e}")
    return not matches


if __name__ == "__main__":
    sys.exit(main())
