"""Spells a kernel with records and calls, which the interpreter never sees: it must give what the plain kernel gives.

Each choice hangs on the name of a tensor, so that shrinking leaves the other choices as they were.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from .model import FUNCTIONS, Facts, Kernel, Scan, Tensor, flatten, subscripted, targets_of, words_of


@dataclass(frozen=True)
class Line:
    """A statement, as text."""

    target: str
    text: str
    others: tuple = ()  # the targets of a call

    def __str__(self):
        return self.text


def respell(text, spell):
    """Replaces each name and its subscripts by spell(name, subscripts)."""
    levels = [("", [""])]  # for each open bracket: the name before it, and the parts within it so far
    for token in re.findall(r"[\w.]+\[|\w+|, |.", text, re.DOTALL):
        name, parts = levels[-1]
        if token.endswith("[") or token == "(":
            levels.append((token[:-1], [""]))
        elif token == ", " and name:
            parts.append("")
        elif token in ("]", ")"):
            levels.pop()
            levels[-1][1][-1] += spell(name, parts) if name else f"({parts[0]})"
        else:
            parts[-1] += spell(token, [])
    return levels[0][1][0]


def respell_body(body, spell, targets):
    return tuple(
        replace(item, body=respell_body(item.body, spell, targets))
        if isinstance(item, Scan)
        else Line(targets.get(item.target, item.target), respell(str(item), spell))
        for item in body
    )


# Records


def gather(kernel):
    """Makes fields of parameters that have one role, and one shape but for constant dimensions at its end."""
    groups, own = {}, list(kernel.own_parameters())
    for tensor in own:
        random, shape = Random(kernel.name + tensor.name), tensor.shape
        has_adjoint = tensor in kernel.differentiated() or (tensor.role == "out" and tensor.facts.real)
        if tensor.name in ("spare", "wide") or (kernel.gradient and has_adjoint) or random.random() < 0.2:
            continue
        while shape and shape[-1].isdigit() and random.random() < 0.8:
            shape = shape[:-1]
        groups.setdefault((tensor.role, shape), []).append(tensor)
    records, owners = [], {}
    for (role, shape), fields in groups.items():
        name, strided = f"r_{fields[0].name}", fields[0].strided and bool(shape)
        records.append(Tensor(name, role, f"{kernel.name}_{name}", shape, Facts(False, 1), strided, fields=fields))
        owners |= dict.fromkeys((field.name for field in fields), records[-1])

    def spell(name, subscripts):
        if name not in owners:
            return subscripted(name, subscripts)
        rank = len(owners[name].shape)
        return f"{subscripted(owners[name].name, subscripts[:rank])}.{subscripted(name, subscripts[rank:])}"

    body = respell_body(kernel.body, spell, {name: record.name for name, record in owners.items()})
    return replace(kernel, body=body, tensors=[each for each in kernel.tensors if each.name not in owners] + records)


def declare_record(record):
    fields = (subscripted(f"{each.name}: {each.dtype}", each.shape[len(record.shape) :]) for each in record.fields)
    return f"record {record.dtype} {{ {', '.join(fields)} }}"


# Calls


class Uncallable(Exception):
    """These statements cannot be a kernel of their own."""


def copy(target, source, shape):
    indices = [f"c{axis}" for axis in range(len(shape))]
    return Line(target[0], " = ".join(subscripted(name, [*at, *indices]) for name, *at in (target, source)))


def drop_step(span, step):
    """Gives the statements for one step of a scan, and the tensors of which they get only that step's part."""
    leads = {}

    def note(name, subscripts):
        leads[name] = leads.get(name, True) and subscripts[:1] == [step]
        return subscripted(name, subscripts)

    def spell(name, subscripts):
        kept = subscripts[leads[name] :]
        if step in words_of(kept):
            raise Uncallable
        return subscripted(name, kept)

    respell_body(span, note, {})
    body = respell_body(span, spell, {})
    if any(re.search(r"\(\w+ \?\?", str(line)) for line in body):
        raise Uncallable
    return body, {name for name, leading in leads.items() if leading}


class Call:
    """Moves a span of a kernel's statements into a callee."""

    def __init__(self, kernel, span, step):
        self.kernel, self.step = kernel, step
        everything, own = flatten(kernel.body), flatten(span)
        start = next(at for at, statement in enumerate(everything) if statement is own[0])
        self.before, self.after = everything[:start], everything[start + len(own) :]
        self.body, self.parts = drop_step(span, step.name) if step else (span, set())
        self.name = f"{kernel.name}_{start}"
        self.parameters, self.temporaries, self.arguments, self.results = [], [], [], []
        words, stored = words_of(self.body), targets_of(span)
        if step and step.name in words:
            self.take(Tensor(step.name, "in", "i64", (), Facts(False, 1)), "in")
        for tensor in [*kernel.tensors, *kernel.temporaries]:
            if tensor.name in self.parts and tensor.shape[0] != step.dimension:
                raise Uncallable
            if tensor.name in stored:
                self.link_target(tensor)
            elif tensor.name in words:
                self.take(tensor, "in")

    def subscripts(self, tensor):
        return [self.step.name] if tensor.name in self.parts else []

    def inside(self, tensor, **changes):
        """A callee's f32 is the working type."""
        dtype, shape = (
            tensor.dtype or ("f32" if tensor.facts.real else "i64"),
            tensor.shape[tensor.name in self.parts :],
        )
        return replace(tensor, dtype=dtype, shape=shape, strided=False, **changes)

    def take(self, tensor, role):
        if tensor.fields and tensor.role == "out" and tensor.name in targets_of(self.after):
            raise Uncallable
        self.parameters.append(self.inside(tensor, role=role))
        self.arguments.append(subscripted(tensor.name, self.subscripts(tensor)))

    def give(self, tensor, name):
        self.parameters.append(self.inside(tensor, role="out", name=name))
        self.results.append(tensor)

    def link_target(self, tensor):
        is_new, is_stored_again = (tensor.name not in targets_of(self.before)), tensor.name in targets_of(self.after)
        result = f"{self.name}_{tensor.name}"
        is_rounded = self.kernel.wide and any(each.dtype == "f32" for each in tensor.fields or [tensor])
        if is_rounded and len(re.findall(rf"\b{tensor.name}\b", " ".join(map(str, self.body)))) > 1:
            raise Uncallable  # the callee would read back what it had not rounded
        if tensor.fields and tensor.role == "out" and (is_stored_again or not is_new):
            raise Uncallable  # its other fields are filled elsewhere
        if tensor.role == "inout" or (tensor.role == "out" and not is_new):
            self.take(tensor, "inout")
        elif tensor.role == "out":
            self.give(tensor, tensor.name)
        elif not is_new or is_stored_again:  # a carry
            if len(self.body) > 1 or isinstance(self.body[0], Scan):
                raise Uncallable
            self.body = (Line(result, re.sub(rf"(carry )?{tensor.name}", result, str(self.body[0]), count=1)),)
            self.give(tensor, result)
            if not is_new:
                self.take(tensor, "in")
        else:
            self.temporaries.append(replace(self.inside(tensor), dtype=""))
            if tensor.name in words_of(self.after):
                self.body += (copy([result], [tensor.name], self.inside(tensor).shape),)
                self.give(tensor, result)

    def callee(self):
        if all(each.role == "in" for each in self.parameters):
            raise Uncallable
        own = {"tensors": self.parameters, "temporaries": self.temporaries, "body": self.body}
        return Kernel(self.name, False, self.kernel.limits, wide=self.kernel.wide, **own)

    def statements(self, random):
        """An `out` among results that are new names is copied from one more."""
        given = {dimension for each in self.parameters if each.role != "out" for dimension in each.shape}
        sizes = [f"{size} = {size}" for size in self.kernel.limits if size not in given or random.random() < 0.2]
        new = [each for each in self.results if not each.dtype and each.name not in targets_of(self.before)]
        keyword = "" if not new else "carry " if new[0].name in targets_of(self.after) else "let "
        lefts, copies = [], []
        for tensor in self.results:
            if not new or tensor in new:
                lefts.append(subscripted(tensor.name, self.subscripts(tensor)))
                continue
            if tensor.fields:
                raise Uncallable
            lefts.append(f"{self.name}_{tensor.name}")
            copies.append(copy([tensor.name, *self.subscripts(tensor)], lefts[-1:], self.inside(tensor).shape))
        call = f"{self.name}({', '.join(self.arguments + sizes)})"
        text = f"{keyword}{', '.join(lefts)} = {call};" if lefts else f"{call};"
        return [Line("", text, tuple(targets_of(self.body))), *copies]


def cut(kernel, callees, depth=2):
    """Gives the kernel with calls in place of some statements, and adds the kernels that it calls to `callees`."""

    def cut_body(items, step):
        body = []
        while items:
            first, made = items[0], None
            random = Random(kernel.name + (first.step.name if isinstance(first, Scan) else first.target))
            length = random.choice([0, 1, 1, 2, 3, 5, 99] + [0] * 6 * isinstance(first, Scan))
            if flatten(items[:length]):
                with suppress(Uncallable):
                    call = Call(kernel, items[:length], step)
                    callee, made = call.callee(), call.statements(random)
                    callees.append(cut(callee, callees, depth - 1) if depth > 1 and random.random() < 0.3 else callee)
            body += made or [
                replace(first, body=cut_body(first.body, first.step)) if isinstance(first, Scan) else first
            ]
            items = items[length if made else 1 :]
        return tuple(body)

    return replace(kernel, body=cut_body(kernel.body, None))


# Files


def disguise(kernel):
    """Gives the kernel as the targets get it."""
    return gather(kernel) if kernel.has_records else kernel


def call_gradient(kernel):
    """A kernel that calls the gradient, which is under another name."""
    parameters = kernel.parameters()
    results, arguments = ([each.name for each in parameters if each.role == role] for role in ("out", "in"))
    arguments += [f"{size} = {size}" for size in kernel.limits]
    body = (Line("", f"{', '.join(results)} = {kernel.name}_grad({', '.join(arguments)})"),)
    return replace(kernel, gradient=False, tensors=parameters, body=body)


def spec_texts(kernels):
    """Gives the text of what the kernels use, and their own."""
    shared, own = list(FUNCTIONS), []
    for kernel in map(disguise, kernels):
        shared += [str(table) for table in kernel.tables if table.name in words_of(kernel.body)]
        shared += [declare_record(each) for each in kernel.tensors if each.fields]
        if not kernel.has_calls:
            own.append(kernel)
        elif kernel.gradient and Random(kernel.name).random() < 0.3:
            shared.append(replace(cut(kernel, shared), name=f"{kernel.name}_grad"))
            own.append(call_gradient(kernel))
        else:
            own.append(cut(kernel, shared))
    return ["".join(f"{each}\n" for each in items) for items in (shared, own)]


def write_spec(folder, kernels, stem="spec"):
    """Callees are imported, so that no code is generated for them."""
    shared, own = spec_texts(kernels)
    (folder / f"{stem}_parts.ck").write_text(shared)
    (folder / f"{stem}.ck").write_text(f'import "{stem}_parts.ck"\n{own}')
    return folder / f"{stem}.ck"
