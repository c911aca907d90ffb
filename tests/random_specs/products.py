"""Changes to the generator for kernels of several matrix products: chained, side by side, and in scans."""

import math

from .model import Facts, Node


class Products:
    """Goes before another generator among a class's bases."""

    def axes(self, step):
        pool = [each for each in dict.fromkeys(self.dimensions) if not step or each != step[0].dimension]
        if len(pool) < 2 or self.chance(0.2):
            return super().axes(step)
        chosen = sorted(self.random.sample(pool, 2), key=pool.index, reverse=self.chance(0.2))
        indices = tuple(self.index(dimension) for dimension in chosen)
        self.note_space(step + indices)
        return indices

    def side(self, scope):
        operand = self.load(True, scope, 0) if self.chance(0.8) else self.value(True, scope, 1)
        return self.tame(operand)

    def contraction(self, scope):
        *outer, row, column = scope
        depth = tuple(self.index() for _ in range(1 + self.chance(0.1)))
        self.note_space((*scope, *depth))
        batch = [index for index in outer if self.chance(0.5)]
        factors = [
            self.side((*outer, row, *depth)),
            self.side((*batch, *self.random.sample([column, *depth], 1 + len(depth)))),
        ]
        if self.chance(0.2):
            factors.append(self.side(self.random.choice([depth, (row,), (column,)])))
        self.random.shuffle(factors)
        facts = Facts(True, math.prod(each.facts.bound for each in factors), sum(each.facts.grain for each in factors))
        term = Node(" * ".join(f"{{{at}}}" for at in range(len(factors))).join("()"), tuple(factors), facts)
        count = self.limit(*(index.dimension for index in depth))
        term = self.fit(term, self.precision - 1 - math.log2(count))
        facts = Facts(True, term.facts.bound * count, term.facts.grain)
        return Node("sum({binders}: {0})", (term,), facts, binders=depth)

    def right_side(self, real, scope, smooth=False):
        if not real or not 2 <= len(scope) <= 3 or self.kernel.strict or self.chance(0.2):
            return super().right_side(real, scope, smooth)
        product = self.contraction(scope)
        return self.combine(product, self.contraction(scope)) if self.chance(0.25) else product
