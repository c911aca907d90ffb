"""Changes to the generator for kernels that follow a pattern with a form of its own, along one long axis."""

import math
from dataclasses import replace

from .expressions import INTEGER_BOUNDS, TAME, either, integer_node
from .model import WIDE, Facts, Index, Node, Statement, subscripted, words_of

LONGEST = 40000  # more than two of the longest blocks
LAYOUTS = [["N"], ["M", "N"], ["N", "M"]] * 3 + [["N", "3"], ["N", "4"], ["N", "5"], ["M", "N", "3"], ["K", "N", "M"]]

# Subscripts near {i}, in a dimension {n}, and whether they can be out of range.
NEIGHBOURS = [
    *[("{i} + {k}", True), ("{i} - {k}", True)] * 4,
    *[("min({i} + {k}, {n} - 1)", False), ("max({i} - {k}, 0)", False)] * 2,
    ("min(max({i} + {k} - 2, 0), {n} - 1)", False),
]
EDGES = [
    ("({i} + {k}) % {n}", False),
    ("({i} - {k}) % {n}", False),
    ("({i} + {n} - {k}) % {n}", False),
    ("({i} + {data}) % {n}", False),
    ("({i} + M) % {n}", False),
    ("{n} - 1 - {i}", False),
    ("{n} - {k} - {i}", True),
    ("abs({i} - {k})", True),
    ("{n} - 1 - abs({n} - 1 - {k} - {i})", True),
    ("({i} < {k} ? {k} - {i} : {i} - {k})", True),
    ("({i} == {n} - 1 ? 0 : {i} + 1)", True),
    ("{i} + {data}", True),
    ("{i} - M", True),
    ("min(max({i} + {data}, 0), {n} - 1)", True),
    ("{data}", True),
]
# {0} is the state, {1} a term, {2} a sign and {3} 0 or 1. None grows by more than the term.
AFFINE_STEPS = [
    *["{0} * {2} + {1}", "{0} + {1}"] * 2,
    "{1} - {0}",
    "{2} * ({0} - {1})",
    "{0} * {3} + {1}",
    "{0} + {3} * ({1} - {0})",
    "-({0} / {2}) + {1}",
    "{0} * {2}",
]


class Patterns:
    """Goes before another generator among a class's bases. The size N is the long one."""

    def __init__(self, random, kernel, _dimensions):
        self.layout = random.choice(LAYOUTS)
        super().__init__(random, kernel, self.layout)

    def space(self, dimensions=None):
        scope = tuple(map(self.index, self.layout if dimensions is None else dimensions))
        self.note_space(scope)
        return scope

    def typed(self, role, dtype, shape, bound=WIDE):
        tensor = self.declare(role, False, shape)
        tensor.dtype, tensor.input_bound = dtype, min(bound, INTEGER_BOUNDS[dtype])
        tensor.facts = Facts(False, tensor.input_bound)
        return tensor

    def element(self, tensor, scope):
        return self.read_at(tensor, [(index.name, False) for index in scope])

    def read_at(self, tensor, subscripts):
        text = subscripted(tensor.name, [text for text, _ in subscripts])
        if any(guarded for _, guarded in subscripts):
            return Node(f"({text} ?? {self.random.choice('001')})", (), tensor.facts)
        return Node(text, (), tensor.facts, tuple(text for text, _ in subscripts))

    def fresh(self, real, scope):
        tensor = self.declare("in", real, [index.dimension for index in scope])
        return self.neighbour(tensor, scope, EDGES + NEIGHBOURS) if self.chance(0.35) else self.element(tensor, scope)

    def wild(self, scope):
        """An integer from data, which may be far out of any range."""
        dtype, bound = self.choose(i32=3, i64=2, u8=1, i16=1), self.random.choice([3, 8, 70, 70, 5000, WIDE])
        return self.element(self.typed("in", dtype, [index.dimension for index in scope], bound), scope)

    def reduction(self, real, scope, depth):
        """One over the long axis within another would leave no room for it to be long."""
        return self.load(real, scope, 0) if scope else super().reduction(real, scope, depth)

    def result(self, scope, value, dtype=None):
        shape = [index.dimension for index in scope]
        tensor = self.typed("out", dtype, shape) if dtype else self.declare("out", value.facts.real, shape)
        tensor.facts = value.facts
        return Statement(tensor.name, f"{subscripted(tensor.name, [index.name for index in scope])} =", value)

    def named(self, scope, value):
        return self.define("let", tuple(replace(index, implicit=False) for index in scope), value, value.facts)

    def reduced(self, kind, binders, term):
        count = self.limit(*(index.dimension for index in binders))
        node = Node(f"{kind}({{binders}}: {{0}})", (term,), Facts(False, WIDE), binders=tuple(binders))
        if kind == "argmax" or not term.facts.real:
            return node
        if kind == "sum":
            term = self.fit(term, self.precision - math.log2(count))
            return replace(node, children=(term,), facts=Facts(True, term.facts.bound * count, term.facts.grain))
        limit = f"{'-' * (kind == 'max')}{float(term.facts.bound)}"  # An empty one is infinite.
        return replace(node, template=f"{kind}({node.template}, {limit})", facts=term.facts)

    # Stencils and pixels

    def neighbour(self, tensor, scope, forms):
        subscripts = []
        for place, index in enumerate(scope):
            form, guarded = self.random.choice(forms) if self.chance(0.6) else ("{i}", False)
            data = self.wild(scope[: self.random.randint(0, place)]) if "data" in form else None
            distance = self.random.choice([1, 1, 1, 2, 3, 17, 40])
            subscripts.append((form.format(i=index.name, n=index.dimension, k=distance, data=data), guarded))
        return self.read_at(tensor, subscripts)

    def mixture(self, reads):
        first, *rest = reads
        if not rest:
            return first
        second = self.mixture(rest)
        if first.facts.real:
            first, second = (self.fit(each, self.precision - 6) for each in (first, second))
            template = self.random.choice(["({0} + {1})", "({0} - {1})", "({0} - 2 * {1})", "max({0}, {1})"])
            bound = first.facts.bound + 2 * second.facts.bound
            return Node(template, (first, second), replace(either(first, second), bound=bound))
        k, shift = self.random.choice([2, 3, 5, 7, 10, 77, 128, 129, 255, 257, 1000]), self.random.choice([1, 4, 8, 15])
        forms = [
            *["{0} + {1}", "{0} - {1}", "abs({0} - {1})", "min({0}, {1})", "max({0}, -{1})", "{0} ^ {1}", "{0} * {1}"],
            *[f"{{0}} * {k} + {{1}}", f"({{0}} * {k} + {{1}}) >> {shift}", f"({{0}} << {shift}) - {{1}}"],
            *[f"({{0}} * {{1}}) // {k}", f"({{0}} - {{1}}) // {k}", f"({{0}} - {{1}}) % {k}", f"{{0}} + ({{1}} & {k})"],
            f"{{0}} {self.random.choice(['<', '<=', '>', '>=', '=='])} {k} ? {{1}} : {k}",
        ]
        return integer_node(f"({self.random.choice(forms)})", (first, second), WIDE)

    def border(self, scope, inner, outer):
        tests = ["{i} == 0", "{i} == {n} - 1", "{i} < 2", "{i} >= {n} - 3", "{n} - {i} <= 2", "{i} != 1", "1 > {i}"]
        chosen = (self.random.choice(tests).format(i=each.name, n=each.dimension) for each in scope * 2)
        test = " || ".join(each for each in chosen if self.chance(0.6)) or f"{scope[-1].name} > 0"
        return Node(f"({test} ? {{0}} : {{1}})", (outer, inner), either(inner, outer))

    def stencils(self, source=None, forms=NEIGHBOURS):
        tensors, items = [source or self.declare("in", True, self.layout)], []
        for _ in range(self.random.randint(1, 3)):
            scope = self.space()
            sources = [tensors[-1], *self.random.choices(tensors, k=self.random.randint(1, 3))]
            reads = [self.neighbour(tensor, scope, forms) for tensor in sources]
            value = self.mixture(reads + ([self.fresh(True, scope)] if not source and self.chance(0.3) else []))
            if self.chance(0.2):
                value = self.border(scope, value, self.element(tensors[0], scope))
            tensor, statement = self.named(scope, value)
            tensors.append(tensor)
            items.append(statement)
        if tensors[0].dtype in ("f32", "f64") and self.chance(0.2):
            tensors[0].role, scope = "inout", self.space()
            left = subscripted(tensors[0].name, [index.name for index in scope])
            return [*items, Statement(tensors[0].name, f"{left} =", self.neighbour(tensors[-1], scope, forms))]
        for tensor in [tensors[-1], *(each for each in tensors[1:] if self.chance(0.15))]:
            scope = self.space()
            value = self.element(tensor, scope)
            if self.chance(0.2):
                items.append(self.result((), self.reduced("sum", scope, value)))
            else:
                order = scope[-1:] + scope[:-1] if self.chance(0.15) else scope
                items.append(self.result(order, value, source and self.choose(u8=3, i8=1, i16=2, u16=1, i32=1)))
        return items

    def edges(self):
        return self.stencils(forms=EDGES + NEIGHBOURS[::2])

    def pixels(self):
        source = self.typed("in", self.choose(u8=5, i8=2, i16=1, u16=1), self.layout)
        return self.stencils(source, self.random.choice([NEIGHBOURS, NEIGHBOURS + EDGES, [("{i}", False)]]))

    def channels(self):
        """Rows of a few elements, which are read and stored by shuffles."""
        scope, count = self.space(self.layout[:2]), self.random.choice([2, 3, 3, 4, 5, 5])
        real, shape = self.chance(0.5), [*(index.dimension for index in scope), str(count)]
        source = self.declare("in", True, shape) if real else self.typed("in", self.choose(u8=3, i16=1, i32=1), shape)
        places = [(index.name, False) for index in scope]
        if self.chance(0.3):
            row = scope[-1].name
            places[-1] = self.random.choice([(f"{shape[-2]} - 1 - {row}", False), (f"{row} + 1", True)])
        channel = self.index(str(count))
        lasts = self.random.choice([map(str, range(count)), [channel.name, f"({channel.name} + 1) % {count}", "0"]])
        value = self.mixture([self.read_at(source, [*places, (last, False)]) for last in lasts])
        if channel.name in words_of([value]):
            scope = self.random.choice([(*scope, channel), (channel, *scope)])
        return [self.result(scope, value)]

    # Reductions and scatters

    def totals(self):
        scope, kind = self.space(), self.choose(sum=3, argmax=4, max=1, min=1)
        real = self.chance(0.75)
        term = self.combine(self.fresh(real, scope), self.value(real, scope, 1))
        along = [index for index in scope if index.dimension == "N" or (kind != "argmax" and self.chance(0.5))]
        if kind != "sum" and self.chance(0.7):  # so that the greatest is not always among the first few
            template = f"(min(max({{0}}, -4000), 4000){' * 0.5' * real})"
            term = Node(template, (self.wild(scope),), Facts(real, 4000, 1))
        kept = tuple(index for index in scope if index not in along)
        total, statement = self.named(kept, self.reduced(kind, along, term))
        items = [statement, self.result(kept, self.element(total, kept))]
        return [*items, self.output(source=self.declare("in", real, self.layout))] if self.chance(0.3) else items

    def ragged(self):
        """Sums over windows, and between offsets that data gives."""
        (row,), real = self.space(self.layout[:1]), self.chance(0.8)
        source = self.declare("in", real, ["K"])
        start = self.random.choice([f"{self.wild((row,))} % 200 - 70", f"{row.name} - 8", f"max({row.name} - 3, 0)"])
        if self.chance(0.3):
            start = f"min({self.wild((row,))}, {2**62})"
        end = f"({start} + min(max({self.wild((row,))}, 0), 70))"
        place = Index(self.name("i"), "70", checked=False, start=start, extent=end)
        self.note_space((row, place))
        term = self.read_at(source, [(place.name, True)])
        if self.chance(0.5):
            ids = self.read_at(self.typed("in", "i32", ["K"], self.random.choice([70, WIDE])), [(place.name, True)])
            term = self.mixture([term, self.read_at(self.declare("in", real, ["M"]), [(str(ids), True)])])
        return [self.result((row,), self.reduced(self.choose(sum=3, max=1), [place], term))]

    def scatter(self):
        scope, real = self.space(), self.chance(0.6)
        count = self.random.randint(1, len(scope))
        bins = [self.random.choice(["K", "K", "16", "256"]) for _ in range(1 + self.chance(0.15))]
        places = [str(self.wild(scope[:count])) + self.random.choice(["", "", " % 7", " // 3"]) for _ in bins]
        tensor = self.declare("inout", real, [*bins, *(index.dimension for index in scope[count:])])
        left = subscripted(tensor.name, places + [index.name for index in scope[count:]])
        items = []
        for _ in range(1 + self.chance(0.2)):
            value = self.tame(self.fresh(True, scope)) if real else self.fresh(False, scope)
            if self.chance(0.3):
                value = self.tame(self.real(scope, 1)) if real else self.integer(scope, self.random.randrange(2))
            operator = self.random.choice(["+=", "+=", "+=", "max=", "min=", "="])
            operator = "max=" if operator == "+=" and tensor.dtype == "bool" else operator
            tensor.dtype = "f32" if tensor.dtype == "f16" else tensor.dtype  # which the sums could overflow
            items.append(Statement(tensor.name, f"{left} {operator}", value))
        return items

    def chain(self):
        """A sum of several factors, which has many orders."""
        indices = self.space(
            self.random.choices(["N", "M", "K", "3", "6"], [1, 3, 3, 1, 1], k=self.random.randint(3, 4))
        )
        pairs = [*zip(indices, indices[1:]), *[(self.random.choice(indices),)] * self.chance(0.4)]
        pairs += [(indices[-1], indices[0])] * self.chance(0.3)
        factors = [Node("({0} > 0.5 ? 1.0 : -1.0)", (self.fresh(True, pair),), Facts(True, 1)) for pair in pairs[1:]]
        factors.append(self.fresh(True, pairs[0]))
        self.random.shuffle(factors)
        template = " * ".join(f"{{{at}}}" for at in range(len(factors))) + self.random.choice(["", "", " / 2"])
        kept = self.random.choice([(), indices[:1], (indices[0], indices[-1]), indices[1:2]])
        term = Node(f"({template})", tuple(factors), Facts(True, 2, 3))
        return [self.result(kept, self.reduced("sum", [index for index in indices if index not in kept], term))]

    def small_integers(self):
        """A product of bytes, whose matrix may be picked by data and whose depth may be a triangle's."""
        row, column, depth = self.space(["M", self.random.choice("KN"), self.random.choice(["16", "32", "40", "K"])])
        pick = [(str(self.wild((row,))), True)] * self.chance(0.4)
        shape = ["3"] * len(pick) + [column.dimension, depth.dimension]
        matrix = self.typed("in", self.choose(u8=2, i8=2), shape)
        weight = self.read_at(matrix, [*pick, (column.name, False), (depth.name, False)])
        inputs = self.typed("in", self.choose(i8=3, u8=1, i16=1), [row.dimension, depth.dimension])
        level = self.random.choice(["{0}", "({0} & 15) - 8", "({0} >> 2) & 3", "{0} - {2}", "{2} * ({0} & 7)"])
        own = self.element(self.typed("in", "u8", [column.dimension]), (column,))
        term = integer_node(f"(({level}) * {{1}})", (weight, self.element(inputs, (row, depth)), own), WIDE)
        if self.chance(0.25):
            depth = replace(depth, extent=f"min({row.name} + 1, {depth.dimension})", implicit=False)
        return [self.result((row, column), self.reduced("sum", [depth], term))]

    # Affine scans

    def step(self):
        return Index(self.name("t"), "N")

    def carry(self, step):
        indices = self.axes(step)
        facts = Facts(True, 4 + 4 * LONGEST, 2)
        if self.chance(0.5):
            return self.define("carry", indices, self.constant(True), facts)
        source = self.working_tensor(self.random.choice(["in", "inout"]), indices)
        tensor, statement = self.define("carry", indices, self.whole(source, indices), facts)
        self.sources[tensor.name] = source
        return tensor, statement

    def advance(self, carry, step):
        indices = tuple(self.index(dimension) for dimension in carry.shape)
        scope = self.with_step(indices, step)[0] if self.chance(0.3) else indices + step
        self.note_space(scope)
        term = self.tame(self.real(scope, 1)) if self.chance(0.25) else self.fresh(True, scope)
        sign = Node("({0} > 0.25 ? -1.0 : 1.0)", (self.fresh(True, self.random.choice([scope, step, ()])),), TAME)
        gate = Node(self.random.choice(["({0} > -2)", "({0} != 77)"]), (self.wild(scope),), Facts(False, 1))
        old = self.whole(carry, indices)
        return Statement(carry.name, f"{old} =", Node(self.random.choice(AFFINE_STEPS), (old, term, sign, gate), TAME))

    def recurrence(self):
        items = self.scan()
        kept = [tensor for tensor in self.readable if tensor.role in ("let", "carry")]
        return items + [self.output(source=source) for source in kept if self.chance(0.7)] + [self.output()]

    def body(self):
        weights = {"stencils": 2, "edges": 2, "pixels": 3, "channels": 1.5, "totals": 2, "ragged": 1, "scatter": 3}
        weights |= {"chain": 1, "small_integers": 2, "recurrence": 3}
        return tuple(item for _ in range(1 + self.chance(0.15)) for item in getattr(self, self.choose(**weights))())
