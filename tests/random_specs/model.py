"""A spec as a tree that can be printed and shrunk."""

import re
from dataclasses import dataclass, field

REALS = ("f16", "bf16", "f32", "f64")
WIDE = 2**63
# No index space of a call has more points. This keeps the interpreter quick, and bounds every sum.
WORK_LIMIT = 2**16
FUNCTIONS = ("fn blend(p, q) = p > q ? p : -q", "fn twice(p) = p + p")


def subscripted(name, words):
    return f"{name}[{', '.join(words)}]" if words else name


def words_of(items):
    return set(re.findall(r"\w+", " ".join(map(str, items))))


def flatten(items):
    return [inner for item in items for inner in (item.body if isinstance(item, Scan) else [item])]


def targets_of(items):
    return {name for statement in flatten(items) for name in (statement.target, *statement.others)}


@dataclass(frozen=True)
class Facts:
    """What holds for a value on every input. In a strict kernel only `real` means anything for a real."""

    real: bool
    bound: float  # on the magnitude; at least 1, so that a factor moved out of a sum leaves it exact
    grain: int = 0  # an exact value is a multiple of 2 ** -grain
    error: float = 0  # how far a correct result may be from the true one

    def within(self, other):
        return (
            self.real == other.real
            and self.bound <= other.bound
            and self.error <= other.error
            and (self.grain <= other.grain or other.error > 0)
        )


@dataclass(frozen=True)
class Index:
    name: str
    dimension: str  # the extent, or an upper limit of it
    implicit: bool = False  # leave the extent out where a read gives it
    checked: bool = True  # false if the extent depends on data, so that reads need `??`
    extent: str = ""  # if it is not the dimension
    start: str = ""  # of a range, which ends at the extent

    def binder(self, body):
        if self.start:
            return f"{self.name} in {self.start}..{self.extent}"
        if self.implicit and self.name in body.bare_indices():
            return self.name
        return f"{self.name} < {self.extent or self.dimension}"


@dataclass(frozen=True)
class Node:
    """An expression. `template` has {0}, {1}... for the children, and {binders} in a reduction."""

    template: str
    children: tuple
    facts: Facts
    bare: tuple = ()
    binders: tuple = ()

    def bare_indices(self):
        return set(self.bare).union(*(child.bare_indices() for child in self.children))

    def __str__(self):
        binders = ", ".join(index.binder(self.children[0]) for index in self.binders)
        return self.template.format(*self.children, binders=binders)


@dataclass
class Tensor:
    name: str
    role: str  # in, out, inout, let, carry or const
    dtype: str  # none for a let or a carry
    shape: tuple
    facts: Facts  # at the point that generation has reached
    strided: bool = False
    input_bound: int = 0
    pinned: tuple = ()  # (axis, scan index) while its scan is open
    fields: tuple = ()  # the tensors that a tensor of records stands for
    elements: tuple = ()  # of a const

    def adjoint(self, role):
        return Tensor(**vars(self) | {"name": f"d_{self.name}", "role": role})

    def __str__(self):
        text = f"{self.role} {self.name}: {subscripted(self.dtype, self.shape)}{' strided' * self.strided}"
        return f"{text} = {list(self.elements)}" if self.elements else text


@dataclass(frozen=True)
class Statement:
    """`template` is the left side and the operator, with {0}... for the subscripts and {binders} for a definition."""

    target: str
    template: str
    value: Node
    subscripts: tuple = ()
    binders: tuple = ()
    others = ()  # only a call has more targets

    def __str__(self):
        binders = ", ".join(index.binder(self.value) if isinstance(index, Index) else index for index in self.binders)
        return f"{self.template.format(*self.subscripts, binders=binders)} {self.value}"


@dataclass(frozen=True)
class Scan:
    step: Index
    heading: str
    body: tuple

    def __str__(self):
        return "\n".join([f"{self.heading} {{", *(f"    {statement}" for statement in self.body), "  }"])


@dataclass
class Kernel:
    name: str
    strict: bool
    limits: dict  # the greatest value of each size
    has_c_library: bool = True  # without it, a strict kernel cannot match the interpreter's functions
    flushes: bool = False  # subnormal numbers may count as 0, so a strict kernel must keep clear of them
    wide: bool = False  # its working type is f64
    tensors: list = field(default_factory=list)
    temporaries: list = field(default_factory=list)
    tables: list = field(default_factory=list)
    body: tuple = ()
    directives: tuple = ()
    specialized: dict = field(default_factory=dict)
    spaces: set = field(default_factory=set)  # the dimensions of each loop nest and tensor
    may_refuse: bool = False  # whether some sizes are rightly refused
    share_of_long: float = 0.4  # of the calls, for a size whose limit allows that
    gradient: bool = False  # the kernel under test is the gradient of this body
    has_calls: bool = False  # see disguises.py
    has_records: bool = False

    def parameters(self):
        own = list(self.own_parameters())
        if not self.gradient:
            return own
        seeds = [each.adjoint("in") for each in own if each.role == "out" and each.facts.real]
        inputs = [each for each in own if each.role == "in"]
        return inputs + seeds + [each.adjoint("out") for each in self.differentiated()]

    def differentiated(self):
        """Most of the real inputs, by a rule that shrinking does not upset."""
        reals = [each for each in self.own_parameters() if each.role == "in" and each.facts.real]
        return [each for each in reals if not each.name.endswith(("2", "7"))]

    def own_parameters(self):
        """Those in use, so that shrinking drops the rest. An f64 one stays, as it sets the working type."""
        words = words_of(self.body)
        if self.gradient:
            yield Tensor("spare", "in", "f32", (), Facts(True, 2))
        assigned = targets_of(self.body)
        for tensor in self.tensors:
            if tensor.name in words or tensor.name == "wide":
                unassigned = tensor.role == "inout" and tensor.name not in assigned
                yield Tensor(**vars(tensor) | {"role": "in"}) if unassigned else tensor

    def __str__(self):
        lines = [f"kernel {self.name}{'_of' * self.gradient}[{', '.join(self.limits)}]("]
        lines += [f"  {tensor}," for tensor in self.own_parameters()]
        lines += [") {", *["  numerics strict"] * self.strict]
        lines += [f"  {item};" for item in self.directives]
        lines += [f"  {item}" for item in self.body]
        inputs = ", ".join(each.name for each in self.differentiated())
        return "\n".join([*lines, "}", *[f"kernel {self.name} = grad({self.name}_of, {inputs})"] * self.gradient])


def evaluate(dimension, sizes):
    """Dimensions are written so that Python reads them as ckgen does."""
    return eval(dimension, {"__builtins__": {}}, sizes)
