"""Statements that hold exactly, however a value is rounded, so long as it has the same bits wherever it is read."""

import re

from .model import Facts, Node, Statement, Tensor, subscripted
from .statements import Statements

# {0} and {1} are the value, and {2} is the value at the reduction's own index.
IDENTITIES = [
    "{0} - {1}",
    "-{0} + {1}",
    "{0} * 0.3 - 0.3 * {1}",
    "{0} != {1}",
    "min({0} - min({binder}: {2}), 0)",
    "max({0} - max({binder}: {2}), 0)",
    "sum({binder}: {2} == {0}) == 0",
    "max({binder}: {2}) < {0}",
    "min({binder}: abs({2} - {0}))",
    "min({other} in {own}..{end}: abs({2} - {0}))",
    "sum({other} in {own} + 1..{end}: {other}) - sum({binder}: {other} > {own} ? {other} : 0)",
]
FORMS = [
    *["({0} * {1} + {2})", "({2} + {0} * 0.1)", "({0} * 1.7 - {1})", "({0} * 0.7 * {1})", "({0} * 0.3 + {1} * 1.1)"]
    * 2,
    *["({0} / 3)", "({0} / (1.3 + abs({1})))", "({0} + 0.1)", "(-{0})", "({1} > 0 ? {0} : {2} * 0.1)"],
    *["exp(-abs({0}))", "sigmoid({0})", "tanh({0})", "rsqrt(1.3 + abs({0}))"],
]


class Identities(Statements):
    def inexact(self, scope, depth):
        if depth <= 0:
            return f"{self.tame(self.load(True, scope, 0))}"
        if len(scope) < 3 and self.chance(0.15):
            index = self.index()
            self.note_space((*scope, index, scope[-1]))
            return f"sum({index.name} < {index.dimension}: {self.inexact((*scope, index), depth - 1)})"
        operands = (self.inexact(scope, depth - self.random.randint(1, 2)) for _ in range(3))
        return self.random.choice(FORMS).format(*operands)

    def identity(self):
        """Gives its statements. The value has a name or is written out, as it falls at each place."""
        *outer, last = self.axes(())[:2] or (self.index(),)
        scope, other = (*outer, last), self.index(last.dimension)
        self.note_space((*scope, other))
        names, written = [index.name for index in scope], self.inexact(scope, self.random.randint(1, 3))
        named = subscripted(self.name("z"), names)
        binders = [f"{index.name} < {index.dimension}" for index in scope]
        definition = f"let {subscripted(named.split('[')[0], binders)} ="

        first, second, third = (self.random.choice([named, written]) for _ in range(3))
        third = re.sub(rf"\b{last.name}\b", other.name, third)
        words = {"binder": f"{other.name} < {last.dimension}", "other": other.name, "own": last.name}
        text = self.random.choice(IDENTITIES).format(first, second, third, end=last.dimension, **words)
        zero = self.declare("out", True, [index.dimension for index in scope])
        zero.facts = Facts(True, 1)
        self.kernel.temporaries.append(Tensor(named.split("[")[0], "let", "", zero.shape, zero.facts))
        return (
            Statement(named.split("[")[0], definition, Node(written, (), zero.facts)),
            Statement(zero.name, f"{subscripted(zero.name, names)} =", Node(text, (), zero.facts)),
        )

    def body(self):
        items = super().body()
        return items + self.identity() if not self.kernel.strict and self.chance(0.5) else items
