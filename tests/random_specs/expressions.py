"""Random expressions whose results are known to be comparable.

Integers and strict reals must match exactly, whatever they compute. Other reals either stay exact under any order of
evaluation, by their `Facts`, or are `smooth`: these carry a bound on their error and feed nothing discontinuous.
"""

import math

from .model import WIDE, WORK_LIMIT, Facts, Index, Node, Tensor, evaluate

INPUT = Facts(True, 2, 2)
TAME = Facts(True, 4, 2)
STRICT_UNARY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan asin acos atan sinh cosh tanh erf erfc "
    "sigmoid silu softplus gelu f16 bf16 f32"
).split()
STRICT_BINARY = ("pow(abs({0}), {1})", "atan2({0}, {1})", "hypot({0}, {1})")
ROUNDED_ONCE = ("sqrt", "rsqrt", "f16", "bf16", "f32")
# Each has a slope below 2, and a magnitude below its argument's plus 1.
SMOOTH_UNARY = ("tanh", "sigmoid", "sin", "cos", "atan", "erf", "silu", "softplus", "gelu", "abs", "relu")
INTEGER_BOUNDS = {
    "bool": 1,
    "i8": 2**7,
    "u8": 255,
    "i16": 2**15,
    "u16": 65535,
    "i32": 2**31,
    "u32": 2**32 - 1,
    "i64": WIDE,
}
LARGE_LITERALS = (255, 256, 65535, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 0x9E3779B9, 2**53 + 1, WIDE - 1)


def integer_node(template, children, bound):
    return Node(template, tuple(children), Facts(False, max(1, min(bound, WIDE))))


def literal(value):
    text = f"({value})" if value < 0 else str(value)
    if isinstance(value, int):
        return integer_node(text, (), abs(value))
    return Node(text, (), Facts(True, max(1, abs(value)), value.as_integer_ratio()[1].bit_length() - 1))


def either(*nodes):
    """Facts that cover all the nodes."""
    return Facts(*(max(values) for values in zip(*(vars(node.facts).values() for node in nodes))))


class Expressions:
    """Makes expressions for one kernel, and declares inputs as they are wanted. A `scope` is a tuple of indices."""

    def __init__(self, random, kernel, dimensions):
        self.random = random
        self.kernel = kernel
        self.dimensions = dimensions
        self.precision = 50 if kernel.wide else 23
        self.epsilon = 2.0 ** (-52 if kernel.wide else -23)
        self.readable = []
        self.counts = {}

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, **weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def name(self, stem):
        self.counts[stem] = self.counts.get(stem, -1) + 1
        return f"{stem}{self.counts[stem]}"

    def index(self, dimension=None):
        return Index(self.name("i"), dimension or self.random.choice(self.dimensions), self.chance(0.6))

    def limit(self, *dimensions):
        return max(1, min(WORK_LIMIT, math.prod(evaluate(each, self.kernel.limits) for each in dimensions)))

    def note_space(self, scope):
        self.kernel.spaces.add(tuple(index.dimension for index in scope))

    def dtype(self, real):
        if real:
            return self.choose(f32=8, f16=1, bf16=1, f64=10 * self.kernel.wide)
        return self.choose(bool=1, i8=1, u8=1, i16=1, u16=1, i32=3, u32=1, i64=2)

    def table(self, real, scope):
        """Its name is the file's, not the kernel's."""
        pool = [index.dimension for index in scope if index.dimension.isdigit()] * 3 + ["1", "3", "4", "16", "17"]
        dtype, shape = self.dtype(real), tuple(self.random.sample(pool, self.random.choice([1, 1, 2])))
        bound = 2 if real else min(INTEGER_BOUNDS[dtype], self.random.choice([3, 70, WIDE]))
        low, high = (-8, 8) if real else (1 - bound, bound - 1) if dtype[0] == "i" else (0, bound)
        elements = [self.random.randint(low, high) for _ in range(self.limit(*shape))]
        tensor = Tensor(self.name(f"{self.kernel.name}_table"), "const", dtype, shape, Facts(real, bound, 2 * real))
        tensor.elements = tuple(each / 4 if real else each for each in elements)
        self.kernel.tables.append(tensor)
        return tensor

    def declare(self, role, real, shape):
        dtype = self.dtype(real)
        bound = 2 if real else min(INTEGER_BOUNDS[dtype], self.random.choice([3, 8, 70, WIDE]))
        facts = INPUT if real else Facts(False, bound)
        strided = len(shape) > 1 and self.chance(0.2)
        tensor = Tensor(self.name("y" if role == "out" else "x"), role, dtype, tuple(shape), facts, strided, bound)
        self.kernel.tensors.append(tensor)
        self.kernel.spaces.add(tensor.shape)
        return tensor

    # Reads

    def subscript(self, dimension, scope, depth, used):
        """Gives a subscript, the index if it stands bare, and whether the read needs `??`."""
        matching = [index for index in scope if index.dimension == dimension and index.checked]
        if matching and self.chance(0.9):
            index = self.random.choice([each for each in matching if each.name not in used] or matching)
            used.add(index.name)
            i, step = index.name, self.random.choice([1, 1, 2, 3, 4, 8, 16, 17])
            forms = {
                "bare": i,
                "shifted": f"{i} {self.random.choice('+-')} {step}",
                "grouped": f"{i} // {step + (step == 1)}",
                "cycled": f"{i} % {step + (step == 1)}",
                "mirrored": f"{dimension} - 1 - {i}",
                "stepped": f"2 * {i}",
            }
            form = self.choose(bare=24, shifted=3, grouped=1.5, cycled=0.5, mirrored=1, stepped=0.5)
            # Intervals may overestimate `%`, and so refuse a small size.
            guarded = form in ("shifted", "stepped", "cycled") or self.chance(0.02)
            return integer_node(forms[form], (), WIDE), i if form == "bare" else None, guarded
        if not scope or self.chance(0.15):
            if self.chance(0.3):
                self.kernel.may_refuse = True
                return literal(0), None, False
            return literal(self.random.randrange(3)), None, True
        if depth > 0 and self.chance(0.6):
            return self.integer(scope, min(depth - 1, 1)), None, True
        first, second = self.random.choice(scope), self.random.choice(scope)
        if first.checked and not dimension.isdigit() and self.chance(0.2):
            self.kernel.may_refuse = True
            return integer_node(f"{first.name} % ({dimension})", (), WIDE), None, False
        text = self.random.choice([first.name, f"{first.name} + {second.name}", f"{first.name} - {second.name} + 1"])
        return integer_node(text, (), WIDE), None, True

    def read(self, tensor, scope, depth):
        subscripts, bare, guarded, used = [], [], False, set()
        for axis, dimension in enumerate(tensor.shape):
            if tensor.pinned and tensor.pinned[0] == axis:
                node, index, needs_guard = integer_node(tensor.pinned[1], (), 1), None, False
            else:
                node, index, needs_guard = self.subscript(dimension, scope, depth, used)
            subscripts.append(node)
            bare += [index] if index else []
            guarded |= needs_guard
        places = ", ".join(f"{{{axis}}}" for axis in range(len(subscripts)))
        template = f"{tensor.name}[{places}]" if subscripts else tensor.name
        if not guarded:
            return Node(template, tuple(subscripts), tensor.facts, tuple(bare))
        fallback = self.value(tensor.facts.real, scope, 0) if self.chance(0.2) else self.constant(tensor.facts.real)
        facts = either(Node("", (), tensor.facts), fallback)
        if tensor.facts.error == 0 and not self.fits(facts, self.precision):
            fallback, facts = literal(0.0), tensor.facts
        return Node(f"({template} ?? {{{len(subscripts)}}})", (*subscripts, fallback), facts)

    def load(self, real, scope, depth, smooth=False):
        """Prefers temporaries whose axes are all at hand, since those are the ones that fuse."""
        at_hand = {index.dimension for index in scope}
        candidates = [each for each in self.readable if each.facts.real == real and (smooth or not each.facts.error)]
        weights = [
            (1 if each.role in ("in", "const") else 5)
            * (1 if at_hand.issuperset(each.shape) else 0.08)
            * (0.3 + len(each.shape))
            for each in candidates
        ]
        tensor = self.random.choices([*candidates, None], [*weights, 3])[0]
        if tensor is None and self.chance(0.1):
            tensor = self.table(real, scope)
            self.readable.append(tensor)
        elif tensor is None:
            axes = [index for index in scope[-4:] if self.chance(0.8 if index is not scope[-1] else 0.9)]
            if self.chance(0.25):
                self.random.shuffle(axes)
            shape = [index.dimension for index in axes]
            if len(shape) < 3 and self.chance(0.1):
                shape.insert(self.random.randint(0, len(shape)), self.random.choice(self.dimensions))
            tensor = self.declare("in", real, shape)
            self.readable.append(tensor)
        return self.read(tensor, scope, depth)

    # Values

    def value(self, real, scope, depth):
        return self.real(scope, depth) if real else self.integer(scope, depth)

    def constant(self, real):
        if real:
            inexact = [0.1, -3.7, 1e-3, 1e3 if self.kernel.flushes else 1e20] if self.kernel.strict else []
            return literal(self.random.choice([0.0, 1.0, -1.0, 0.5, 2.0, -0.25, 1.5, 3.0, *inexact]))
        magnitude = self.random.choice(LARGE_LITERALS if self.chance(0.15) else [0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 31])
        return literal(-magnitude if self.chance(0.2) else magnitude)

    def condition(self, scope, depth):
        form = self.choose(compare=8, logic=2 * (depth > 0), negate=0.5)
        if form == "negate":
            return integer_node("(!{0})", [self.integer(scope, depth - 1)], 1)
        if form == "logic":
            operator = self.random.choice(["&&", "||"])
            return integer_node(f"({{0}} {operator} {{1}})", [self.condition(scope, depth - 1) for _ in "ab"], 1)
        real, operator = self.chance(0.5), self.random.choice(["<", "<=", ">", ">=", "==", "!="])
        return integer_node(f"({{0}} {operator} {{1}})", [self.value(real, scope, depth - n) for n in (1, 2)], 1)

    def select(self, scope, depth, first, second):
        return Node("({0} ? {1} : {2})", (self.condition(scope, depth - 1), first, second), either(first, second))

    def binders(self, scope, most=2):
        """Gives the indices of a reduction, and the scope of its body."""
        indices = []
        for _ in range(most if len(scope) < 3 and self.chance(0.2) else 1):
            index, outer = self.index(), [each for each in (*scope, *indices) if each.checked]
            form = self.choose(plain=8, triangle=1.5 * bool(outer), data=1, range=1.5)
            if form == "triangle":
                other = self.random.choice(outer)
                extent = self.random.choice(["{0} + 1", "{0}", "{1} - {0}"]).format(other.name, other.dimension)
                index = Index(index.name, other.dimension, extent=extent, checked=self.chance(0.8))
                self.kernel.may_refuse |= index.checked
            elif form == "data":
                extent = f"min({self.load(False, scope, 0)}, {index.dimension})"
                index = Index(index.name, index.dimension, extent=extent, checked=False)
            elif form == "range":
                index = self.range(index, scope, outer)
            indices.append(index)
        self.note_space((*scope, *indices))
        return tuple(indices), (*scope, *indices)

    def range(self, index, scope, outer):
        """Neither its length nor the magnitude of its index exceeds the dimension."""
        forms = [("1", "{0}", True), ("{0} // 2", "{0}", True), ("-1", "{0} - 1", False)]
        other = self.random.choice(outer) if outer and self.chance(0.6) else index
        if other is not index:
            forms = [("{1}", "{0}", True), ("{1} + 1", "{0}", True), ("max({1} - 2, 0)", "{1} + 1", False)]
            forms += [("{1} // 4 * 4", "min({1} // 4 * 4 + 4, {0})", False), ("-{1}", "1", False)]
        elif self.chance(0.4):
            low, high = (self.load(False, scope, 0) for _ in "ab")
            forms = [(f"min(max({low}, 0), {{0}})", f"min(max({high}, 0), {{0}})", False)]
        *ends, checked = self.random.choice(forms)
        start, end = (each.format(f"({other.dimension})", other.name) for each in ends)
        self.kernel.may_refuse |= checked
        return Index(index.name, other.dimension, checked=checked, extent=end, start=start)

    def factor(self, body):
        return Node("({0} > 0.25 ? -1.0 : 1.0)", (body,), Facts(True, 1))

    def unary_names(self):
        return ["-", "abs", "relu", "floor", "ceil", "trunc", "round", "detach", "twice", "f32", "bf16", "f16"]

    def reduction(self, real, scope, depth):
        kind = self.choose(sum=6, max=1.5, min=1, prod=0.7, argmax=0 if real else 3)
        indices, inner = self.binders(scope, 1 if kind == "argmax" else 2)
        count = self.limit(*(index.dimension for index in indices))
        template = f"{kind}({{binders}}: {{0}})"
        body = self.value(self.chance(0.8) if kind == "argmax" else real, inner, depth - 1)
        facts = body.facts
        if kind == "argmax":
            facts = Facts(False, count)
        elif not real:
            facts = Facts(False, min(WIDE, facts.bound * count) if kind == "sum" else WIDE)
        elif self.kernel.strict:
            pass
        elif kind == "sum":
            body = self.fit(body, self.precision - math.log2(count))
            facts = Facts(True, body.facts.bound * count, body.facts.grain)
        elif kind == "prod":
            body = self.factor(body)
            facts = body.facts
        else:
            # An empty one is infinite.
            template = f"{kind}({template}, {'-' * (kind == 'max')}{float(math.ceil(facts.bound))})"
            facts = Facts(True, math.ceil(facts.bound), facts.grain)
        return Node(template, (body,), facts, binders=indices)

    def integer(self, scope, depth):
        if depth <= 0:
            form = self.choose(load=4, index=4 * bool(scope), constant=2, size=0.5)
            if form == "index":
                index = self.random.choice(scope)
                return integer_node(index.name, (), self.limit(index.dimension))
            if form == "size":
                size = self.random.choice(list(self.kernel.limits))
                return integer_node(size, (), self.limit(size))
            return self.load(False, scope, 0) if form == "load" else self.constant(False)
        form = self.choose(load=2, binary=9, unary=1, condition=1, select=1, cast=1.5, reduce=2.5 * (len(scope) < 4))
        if form == "load":
            return self.load(False, scope, depth)
        if form == "condition":
            return self.condition(scope, depth)
        if form == "reduce":
            return self.reduction(False, scope, depth)
        if form == "cast":
            operand = self.real(scope, depth - 1)
            if not self.kernel.strict:
                return integer_node("int({0})", [operand], math.ceil(operand.facts.bound))
            # The bits of a NaN are unspecified.
            casts = ["int({0})", "int({0} * 1e9)", "({0} == {0} ? f32_bits({0}) : 0)", "({0} < 9 ? f16_bits({0}) : 0)"]
            return integer_node(self.random.choice(casts[:2] if operand.binders else casts), [operand], WIDE)
        left = self.integer(scope, depth - 1)
        if form == "unary":
            bounds = {"-": left.facts.bound, "abs": left.facts.bound, "~": left.facts.bound + 1, "popcount": 64}
            name = self.random.choice(list(bounds))
            return integer_node(f"({name}({{0}}))", [left], bounds[name])
        right = self.constant(False) if self.chance(0.35) else self.integer(scope, depth - self.random.randint(1, 2))
        if form == "select":
            return self.select(scope, depth, left, right)
        a, b = left.facts.bound, right.facts.bound
        bounds = {"+": a + b, "-": a + b, "*": a * b, "//": a, "%": b} | dict.fromkeys("&|^", 2 * max(a, b))
        bounds |= {"<<": a * 2 ** min(b, 63), ">>": a, "min": max(a, b), "max": max(a, b)}
        operator = self.random.choice([*bounds, "+", "*"])
        template = f"{operator}({{0}}, {{1}})" if operator.isalpha() else f"({{0}} {operator} {{1}})"
        return integer_node(template, [left, right], bounds[operator])

    def fits(self, facts, bits):
        return self.kernel.strict or not facts.real or facts.bound * 2**facts.grain <= 2**bits

    def tame(self, node):
        """Brings an exact real within TAME. Wrapping, unlike clamping, still shows a fault in a large value."""
        if self.kernel.strict or node.facts.within(TAME):
            return node
        if node.facts.grain <= 2 and self.chance(0.4):
            return Node("min(max({0}, -4.0), 4.0)", (node,), TAME)
        if node.facts.bound <= 4:
            return Node("(round({0} * 4) * 0.25)", (node,), TAME)
        return Node("((int({0} * 4) % 31 - 15) * 0.25)", (node,), TAME)

    def fit(self, node, bits):
        return node if self.fits(node.facts, bits) else self.tame(node)

    def real(self, scope, depth):
        node = self.unfitted_real(scope, depth)
        assert self.fits(node.facts, self.precision + 1), node
        return Node(node.template, node.children, TAME, node.bare, node.binders) if self.kernel.strict else node

    def unfitted_real(self, scope, depth):
        if depth <= 0:
            return self.load(True, scope, 0) if self.chance(0.88) else self.constant(True)
        strict, half = self.kernel.strict, self.precision // 2
        form = self.choose(
            load=2, add=4, multiply=4, pair=1, unary=2, select=1, convert=1, reduce=4 * (len(scope) < 4), any=4 * strict
        )
        if form == "load":
            return self.load(True, scope, depth)
        if form == "reduce":
            return self.reduction(True, scope, depth)
        if form == "convert":
            operand = self.integer(scope, depth - 1)
            if not strict and operand.facts.bound > 2**half:
                operand = integer_node("({0} % 61)", [operand], 61)
            template = self.random.choice(["({0} / 2)", "({0} * 0.5)", "({0} + 0.5)"])
            return Node(template, (operand,), Facts(True, operand.facts.bound + 1, 1))
        left = self.real(scope, depth - 1)
        if form == "any":
            return self.strict_real(left, scope, depth)
        if form == "unary":
            left = self.fit(left, self.precision - 2)
            name = self.random.choice(self.unary_names())
            left = self.fit(left, 14) if name == "f16" else left
            return Node(f"({name}({{0}}))", (left,), Facts(True, left.facts.bound * 2, left.facts.grain))
        right = self.real(scope, depth - self.random.randint(1, 2))
        if form == "multiply":
            if not self.fits(self.product(left.facts, right.facts), self.precision):
                left, right = self.fit(left, half), self.fit(right, half)
            return Node("({0} * {1})", (left, right), self.product(left.facts, right.facts))
        while not self.fits(either(left, right), self.precision - 1):
            left, right = (self.tame(left), right) if not left.facts.within(TAME) else (left, self.tame(right))
        if form == "select":
            return self.select(scope, depth, left, right)
        if form == "pair":
            # The sign of a zero or a NaN may differ between right answers.
            signed = "copysign({0}, {1} > 0.5 ? 0.25 : -3.0)" if strict else "copysign({0}, 0.1 + {1})"
            template = self.random.choice(["min({0}, {1})", "max({0}, {1})", "blend({0}, {1})", signed])
            return Node(template, (left, right), either(left, right))
        facts = Facts(True, left.facts.bound + right.facts.bound, either(left, right).grain)
        return Node(f"({{0}} {self.random.choice('+-')} {{1}})", (left, right), facts)

    @staticmethod
    def product(a, b):
        return Facts(True, a.bound * b.bound, a.grain + b.grain)

    def strict_real(self, left, scope, depth):
        tiny = not self.kernel.flushes
        form = self.choose(
            unary=6, divide=2, binary=self.kernel.has_c_library, fma=1, ldexp=0.7 * tiny, bits=0.7 * tiny, spelt=tiny
        )
        if form == "spelt":
            return self.spelt_out(left, scope)
        if form == "unary":
            name = self.random.choice(STRICT_UNARY if self.kernel.has_c_library else ROUNDED_ONCE)
            # Mostly within the domain, since a NaN hides whatever else went wrong.
            positive = name.startswith(("log", "sqrt", "rsqrt")) and self.chance(0.9)
            bounded = name in ("asin", "acos") and self.chance(0.9)
            argument = "abs({0})" if positive else "sin({0})" if bounded else "{0}"
            return Node(f"{name}({argument})", (left,), TAME)
        if form in ("ldexp", "bits"):
            choices = ["({0} + f16_from_bits({1} & 0xffff))", "({0} + f32_from_bits({1} & 0xffffffff))"]
            template = "ldexp({0}, {1})" if form == "ldexp" else self.random.choice(choices)
            return Node(template, (left, self.integer(scope, depth - 2)), TAME)
        templates = {"divide": ["({0} / {1})"], "binary": STRICT_BINARY, "fma": ["fma({0}, {1}, {2})"]}
        template = self.random.choice(templates[form])
        return Node(template, (left, *(self.real(scope, depth - 2) for _ in range(1 + (form == "fma")))), TAME)

    def spelt_out(self, left, scope):
        """The parts of a function that a spec defines for itself. Only a leaf is repeated, as it binds no index."""
        choices = [
            "ldexp({0}, int(({1} * 9 + 0x1.8p23) - 0x1.8p23))",
            "ldexp({0}, int(floor({1} * 90)))",
            "(abs({1}) < 1.5 ? ldexp({0}, int({1}) - 2) : {1})",
            "(abs({1}) > 1 ? ({1} < 0 ? 0 : inf) : (((({0} * {1} + 1) * {1} - 2) * {1} + 3) * {1} - 4) * int({1}))",
        ]
        leaf = self.load(True, scope, 0)
        return Node(self.random.choice(choices), (left, leaf), TAME)

    def smooth(self, scope, depth):
        """A real that may be inexact."""
        if depth <= 0:
            return self.load(True, scope, 0, smooth=True)
        form = self.choose(exact=2, function=4, exp=1, rsqrt=1, add=2, multiply=2, sum=1.5 * (len(scope) < 4))
        if form == "exact":
            return self.tame(self.real(scope, depth - 1))
        indices, inner = self.binders(scope) if form == "sum" else ((), scope)
        children = [self.smooth(inner, depth - 1)]
        bound, error, roundings = children[0].facts.bound, children[0].facts.error, 1
        if form == "sum":
            count = self.limit(*(index.dimension for index in indices))
            template, bound, error, roundings = "sum({binders}: {0})", bound * count, error * count, min(count, 64)
        elif form in ("add", "multiply"):
            children.append(self.smooth(scope, depth - 2))
            other = children[1].facts
            if form == "add":
                template, bound, error = "({0} + {1})", bound + other.bound, error + other.error
            else:
                error = error * other.bound + other.error * (bound + error)
                template, bound = "({0} * {1})", bound * other.bound
        else:
            name = self.random.choice(SMOOTH_UNARY)
            templates = {"function": f"{name}({{0}})", "exp": "exp(-abs({0}))", "rsqrt": "rsqrt(abs({0}) + 1)"}
            template, error, roundings = templates[form], 2 * error, 5
            bound = bound + 1 if form == "function" and name not in SMOOTH_UNARY[:5] else 1
        facts = Facts(True, bound, 0, error + roundings * self.epsilon * bound)
        return Node(template, tuple(children), facts, binders=indices)
