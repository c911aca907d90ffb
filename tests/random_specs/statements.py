"""Random valid statements and scans."""

import dataclasses

from .expressions import INTEGER_BOUNDS, TAME, Expressions, either, integer_node
from .model import WIDE, Facts, Index, Node, Scan, Statement, Tensor, subscripted


class Statements(Expressions):
    """`step` is the index of the open scan, as a tuple of at most one."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.sources = {}  # by carry: the parameter that it starts as

    def axes(self, step):
        """Mostly in the kernel's own order of dimensions, so that neighbouring statements can share loops."""
        pool = [each for each in dict.fromkeys(self.dimensions) if not step or each != step[0].dimension]
        shape = [each for each in pool if self.chance(0.7)][: 3 - len(step)]
        if self.chance(0.2):
            self.random.shuffle(shape)
        if len(shape) < 2 and self.chance(0.15):
            shape.append(self.random.choice(self.dimensions))
        indices = tuple(self.index(dimension) for dimension in shape)
        self.note_space(step + indices)
        return indices

    def with_step(self, indices, step):
        """Gives the indices with the scan's among them, and its place."""
        # A callee can be given only a part at leading subscripts.
        place = 0 if self.kernel.has_calls and self.chance(0.6) else self.random.randint(0, len(indices))
        return indices[:place] + step + indices[place:], (place, step[0].name) if step else ()

    def right_side(self, real, scope, smooth=False):
        depth = self.random.choice([1, 1, 2, 2, 3])
        if real and smooth and not self.kernel.strict and self.chance(0.3):
            return self.smooth(scope, depth)
        return self.value(real, scope, depth)

    def define(self, role, indices, value, facts, pinned=()):
        name = self.name("a" if role == "let" else "s")
        tensor = Tensor(name, role, "", tuple(index.dimension for index in indices), facts, pinned=pinned)
        self.readable.append(tensor)
        self.kernel.temporaries.append(tensor)
        binders = tuple(index.name if pinned and index.name == pinned[1] else index for index in indices)
        template = f"{role} {subscripted(name, ['{binders}'] if indices else [])} ="
        return tensor, Statement(name, template, value, binders=binders)

    def let(self, step=()):
        indices = self.axes(step)
        value = self.right_side(self.chance(0.8), step + indices, smooth=True)
        indices, pinned = self.with_step(indices, step if self.chance(0.4) else ())
        return self.define("let", indices, value, value.facts, pinned)[1]

    def output(self, step=(), source=None):
        indices = tuple(self.index(dimension) for dimension in source.shape) if source else self.axes(step)
        scope = step + indices
        self.note_space(scope)
        real = source.facts.real if source else self.chance(0.8)
        value = self.right_side(real, scope, smooth=True)
        if source:
            value = self.combine(self.read(source, scope, 1), value)
        indices, pinned = self.with_step(indices, step)
        tensor = self.declare("out", real, [index.dimension for index in indices])
        if value.facts.error and value.facts.bound > 60000 and tensor.dtype == "f16":
            tensor.dtype = "f32"  # rounding to infinity is not smooth
        tensor.facts, tensor.pinned = value.facts, pinned
        if self.chance(0.6):
            self.note_stored(tensor)
        return Statement(tensor.name, f"{subscripted(tensor.name, [index.name for index in indices])} =", value)

    def pieces(self):
        """Fills an `out` at constant subscripts. The statements count as one, since it needs them all."""
        indices, real, count = self.axes(())[:2], self.chance(0.8), self.random.randint(1, 3)
        place, names = self.random.randint(0, len(indices)), [index.name for index in indices]
        shape = [index.dimension for index in indices]
        values = tuple(self.tame(self.real(indices, 1)) if real else self.integer(indices, 1) for _ in range(count))
        tensor = self.declare("out", real, [*shape[:place], str(count), *shape[place:]])
        tensor.facts = either(*values)
        self.note_stored(tensor)
        order = self.random.sample(range(count), count)
        lefts = [f"{subscripted(tensor.name, [*names[:place], str(at), *names[place:]])} =" for at in order]
        template = "{0}" + "".join(f"\n  {left} {{{at}}}" for at, left in enumerate(lefts) if at)
        return Statement(tensor.name, lefts[0], Node(template, values, tensor.facts))

    def can_read_back(self, tensor):
        return not tensor.facts.error and self.fits(tensor.facts, 15 if tensor.dtype == "f16" else self.precision)

    def note_stored(self, tensor):
        """Lets later statements read a parameter and store to it, so long as its elements stay exact."""
        if not tensor.facts.real:
            tensor.facts = Facts(False, INTEGER_BOUNDS[tensor.dtype])
        else:  # Twice the bound covers rounding up on the store.
            tensor.facts = dataclasses.replace(tensor.facts, bound=2 * tensor.facts.bound)
        self.readable = [each for each in self.readable if each is not tensor] + [tensor] * self.can_read_back(tensor)

    def combine(self, first, second):
        """Their sum if that is as comparable as they are, else the first."""
        facts = either(first, second)
        if facts.error or not self.fits(facts, self.precision - 1) or self.chance(0.3):
            return first
        return Node("({0} + {1})", (first, second), dataclasses.replace(facts, bound=min(WIDE, 2 * facts.bound)))

    def stored(self, step):
        return [each for each in self.readable if each.role in ("out", "inout") and (each.pinned or not step)]

    def update(self, step=()):
        """Assigns a new inout, an input that earlier statements have read, or what they have stored to."""
        earlier = [each for each in self.readable if each.role == "in" and len(each.shape) < 4]
        if self.stored(step) and self.chance(0.6):
            tensor = self.random.choice(self.stored(step))
        elif earlier and not step and self.chance(0.4):
            tensor = self.random.choice(earlier)
            tensor.role = "inout"
        else:
            indices, pinned = self.with_step(self.axes(step), step)
            tensor = self.declare("inout", self.chance(0.7), [index.dimension for index in indices])
            tensor.pinned = pinned
            self.readable.append(tensor)
        return self.store(tensor, step)

    def store(self, tensor, step):
        scope, subscripts, indexed = step, [], self.chance(0.5)
        for axis, dimension in enumerate(tensor.shape):
            form = self.choose(bare=4, explicit=indexed, computed=3 * indexed)
            if tensor.pinned and tensor.pinned[0] == axis:
                subscripts.append(integer_node(tensor.pinned[1], (), 1))
            elif form == "computed":
                # A bare read of a new input is what gives the index its extent.
                index = self.index()
                table = self.declare("in", False, [index.dimension])
                forms = ["{0}", "{0}", "{0} % 5", "{0} + {1}", "({0} & 1) + 2 * {1}", "{0} * 0 + {1} // 2"]
                text = self.random.choice(forms).format(f"{table.name}[{index.name}]", index.name)
                subscripts.append(integer_node(text, (), 1))
                scope += (index,)
            else:
                index = self.index(dimension if form == "bare" else None)
                text = index.name if form == "bare" else f"{index.name} < {index.dimension}"
                subscripts.append(integer_node(text, (), 1))
                scope += (index,)
        self.note_space(scope)
        real, operator = tensor.facts.real, self.random.choice(["=", "=", "+=", "+=", "+=", "max=", "min="])
        value = self.right_side(real, scope)
        if self.chance(0.5):
            value = self.combine(self.read(tensor, scope, 1), value)
        count = self.limit(*(index.dimension for index in scope)) if operator == "+=" and indexed else 1
        if real:
            value = self.fit(value, self.precision - 3 - count.bit_length()) if count < 2**15 else self.tame(value)
            value = self.fit(value, self.precision - 4)
            grain = max(tensor.facts.grain, value.facts.grain)
            tensor.facts = Facts(True, value.facts.bound * count + tensor.facts.bound, grain)
        if operator == "+=" and (tensor.dtype == "bool" or not self.fits(tensor.facts, self.precision)):
            operator = "max="
        self.note_stored(tensor)
        left = subscripted(tensor.name, [str(node) for node in subscripts])
        return Statement(tensor.name, f"{left} {operator}", value)

    def carry(self, step):
        """Gives the tensor and its definition. Its facts must hold at every step."""
        indices, real = self.axes(step), self.chance(0.75)
        value = self.value(real, indices, self.random.randrange(2))
        facts = Facts(False, WIDE)
        if real:
            value = self.tame(value)
            facts = Facts(True, 4 + 4 * self.limit(step[0].dimension), 2) if self.chance(0.6) else TAME
        if real and indices and self.chance(0.4):
            source = self.working_tensor(self.random.choice(["in", "in", "inout"]), indices)
            tensor, statement = self.define("carry", indices, self.whole(source, indices), facts)
            self.sources[tensor.name] = source
            return tensor, statement
        return self.define("carry", indices, value, facts)

    def working_tensor(self, role, indices):
        tensor = self.declare(role, True, [index.dimension for index in indices])
        tensor.dtype = "f64" if self.kernel.wide else "f32"
        return tensor

    @staticmethod
    def whole(tensor, indices):
        return Node(subscripted(tensor.name, [index.name for index in indices]), (), tensor.facts, indices)

    def save(self, carry):
        """Copies out a carry that began as a copy, as a recurrence does with its state."""
        indices = tuple(self.index(dimension) for dimension in carry.shape)
        source = self.sources[carry.name]
        target = source if source.role == "inout" else self.working_tensor("out", indices)
        target.facts = carry.facts
        return Statement(target.name, f"{self.whole(target, indices)} =", self.whole(carry, indices))

    def advance(self, carry, step):
        indices = tuple(self.index(dimension) for dimension in carry.shape)
        scope = step + indices
        self.note_space(scope)
        left = subscripted(carry.name, [index.name for index in indices])
        old = Node(left, (), carry.facts) if self.chance(0.8) else self.read(carry, scope, 0)
        term = self.right_side(carry.facts.real, scope)
        if not carry.facts.real:
            value = integer_node(self.random.choice(["{0} + {1}", "{0} * 3 - {1}", "max({0}, {1})"]), (old, term), WIDE)
        elif carry.facts == TAME or not old.facts.within(carry.facts) or "??" in old.template:
            value = Node("(0.5 * {0} + {1})", (self.tame(old), self.tame(term)), Facts(True, 6, 3))
            value = self.tame(value)
        else:
            # Grows by at most the bound of TAME a step.
            template = self.random.choice(["{0} + {1}", "{1} - {0}", "max({0}, {1})", "{0} * ({1} > -1) + 0.25"])
            value = Node(template, (old, self.tame(term)), Facts(True, 4, 2))
        return Statement(carry.name, f"{left} =", value)

    def step(self):
        return Index(self.name("t"), self.random.choice(self.dimensions))

    def scan(self):
        step = (self.step(),)
        carries, definitions = zip(*(self.carry(step) for _ in range(self.random.choice([1, 1, 2, 3]))))
        for tensor in self.stored(()):
            if step[0].dimension in tensor.shape and self.chance(0.5):
                tensor.pinned = tensor.shape.index(step[0].dimension), step[0].name
        jobs = [lambda step, carry=carry: self.advance(carry, step) for carry in carries]
        jobs += self.random.choices([self.let, self.output, self.update], [4, 3, 2], k=self.random.randint(0, 3))
        self.random.shuffle(jobs)
        known = {tensor.name for tensor in self.readable}
        body = tuple(job(step) for job in jobs)
        self.readable = [each for each in self.readable if each.name in known or each.role != "let" or each.pinned]
        for tensor in self.readable:
            tensor.pinned = ()
        heading = f"scan {step[0].name} < {step[0].dimension}{' reverse' * self.chance(0.3)}"
        saved = [carry for carry in carries if carry.name in self.sources]
        self.readable = [each for each in self.readable if each not in saved or self.chance(0.2)]
        return [*definitions, Scan(step[0], heading, body), *map(self.save, saved)]

    def body(self):
        items = []
        for _ in range(self.random.randint(1, 4)):
            kind = self.choose(let=6, output=1.5, pieces=0.5, update=1.5 + 6 * bool(self.stored(())), scan=1.5)
            items += self.scan() if kind == "scan" else [getattr(self, kind)()]
        temporaries = [tensor for tensor in self.readable if tensor.role in ("let", "carry")]
        sources = temporaries[-1:] + [tensor for tensor in temporaries[:-1] if self.chance(0.25)]
        items += [self.output(source=source) for source in sources or [None]]
        while self.stored(()) and self.chance(0.3):
            items.append(self.store(self.stored(())[-1], ()))
        return tuple(items)
