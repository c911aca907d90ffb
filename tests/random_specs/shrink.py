"""Makes a failing kernel and its sizes smaller, one step at a time."""

import time
from dataclasses import replace

from .expressions import literal
from .model import Scan


def descendants(node):
    for child in node.children:
        yield child
        yield from descendants(child)


def simpler_nodes(node, strict):
    """A replacement stays within the node's facts, so what was exact remains exact."""
    real = node.facts.real
    if node.children or "[" in node.template:
        yield literal(1.0 if real else 1)
    for other in descendants(node):
        if other.facts.real == real and (strict or other.facts.within(node.facts)):
            yield other
    for place, child in enumerate(node.children):
        for other in simpler_nodes(child, strict):
            # The read may no longer give an extent.
            yield replace(node, children=(*node.children[:place], other, *node.children[place + 1 :]), bare=())


def shorter_bodies(body):
    for place, item in reversed(list(enumerate(body))):
        yield body[:place] + body[place + 1 :]
        if isinstance(item, Scan):
            for inner in shorter_bodies(item.body):
                yield (*body[:place], replace(item, body=inner), *body[place + 1 :])


def simpler_bodies(body, strict):
    for place, item in reversed(list(enumerate(body))):
        if isinstance(item, Scan):
            others = (replace(item, body=inner) for inner in simpler_bodies(item.body, strict))
        else:
            others = (replace(item, value=value) for value in simpler_nodes(item.value, strict))
        for other in others:
            yield (*body[:place], other, *body[place + 1 :])


def fewer_statements(kernel, case):
    for body in shorter_bodies(kernel.body):
        yield replace(kernel, body=body), case
    if kernel.directives:
        yield replace(kernel, directives=tuple(each for each in kernel.directives if "numerics" in each)), case
    for disguise in ("has_calls", "has_records"):
        if getattr(kernel, disguise):
            yield replace(kernel, **{disguise: False}), case


def simpler_expressions(kernel, case):
    for body in simpler_bodies(kernel.body, kernel.strict):
        yield replace(kernel, body=body), case


def smaller_sizes(kernel, case):
    for name, size in case.sizes.items() if case else ():
        for smaller in sorted({1, 2, size // 2, size - 1}):
            if 0 <= smaller < size:
                yield kernel, replace(case, sizes=case.sizes | {name: smaller})


def shrink(kernel, case, still_fails, seconds):
    """Candidates need not be valid: an invalid one fails in another way, which `still_fails` rejects."""
    deadline, tried, progress = time.monotonic() + seconds, set(), True
    while progress:
        progress = False
        for candidates in (fewer_statements, simpler_expressions, fewer_statements, smaller_sizes):
            # After a success, go on from the same place: each trial costs a compile, and earlier ones rarely turn.
            place, pending = 0, list(candidates(kernel, case))
            while place < len(pending) and time.monotonic() < deadline:
                other, sizes = pending[place]
                key = str(other), other.has_calls, other.has_records, str(sizes)
                if key not in tried and still_fails(*pending[place]):
                    kernel, case = pending[place]
                    pending, progress = list(candidates(kernel, case)), True
                else:
                    place += 1
                tried.add(key)
    return kernel, case
