"""Changes to the generator for kernels that are to be differentiated: no `inout`, and values that keep their slopes."""

from .expressions import TAME
from .model import Node
from .statements import Statements

# Each is bounded, and has a bounded slope. None levels off at a round number, with which it might be compared.
SMOOTH = [
    *(f"(0.7 * {name}({{0}}))" for name in "tanh tanh tanh sigmoid sin cos atan erf erfc".split()),
    *(f"{name}(0.7 * tanh({{0}}))" for name in "exp exp2 expm1 tan asin acos sinh cosh silu softplus gelu".split()),
    *(f"{name}(2 + sin({{0}}))" for name in "log log2 log10 log1p sqrt rsqrt cbrt".split()),
    "(1 / (2.1 + tanh({0})))",
    "pow(2.1 + tanh({0}), 1.5)",
    "pow(1.7, tanh({0}))",
    "atan2(sin({0}), 1.3)",
    "atan2(0.7, tanh({0}))",
    "hypot(0.7, sin({0}))",
    "copysign(0.7 * tanh({0}), -1.0)",
    "ldexp(0.7 * tanh({0}), 1)",
    "min(max({0}, -4.0), 4.0)",
]


class Differentiable(Statements):
    def update(self, step=()):
        return self.store(self.random.choice(self.stored(step)), step) if self.stored(step) else self.output(step)

    def can_read_back(self, tensor):
        is_whole = not tensor.facts.real or tensor.dtype == ("f64" if self.kernel.wide else "f32")
        return is_whole and super().can_read_back(tensor)

    def working_tensor(self, role, indices):
        return super().working_tensor("in" if role == "inout" else role, indices)

    def tame(self, node):
        if self.kernel.strict or (node.facts.within(TAME) and self.chance(0.7)):
            return node
        return Node(self.random.choice(SMOOTH), (node,), TAME)

    def factor(self, body):
        return Node("(1 + 0.125 * tanh({0}))", (body,), TAME)

    def unary_names(self):
        """Rounding to 16 bits would magnify the last bit of an inexact value."""
        return ["-", "abs", "relu", "ceil", "trunc", "twice", "f32"]
