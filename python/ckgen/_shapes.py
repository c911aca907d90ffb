"""Folds leading dimensions, and gives the shapes of results for lengths that may be PyTorch's symbols."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ._native import Error, extension
from ._parameters import Parameter

if TYPE_CHECKING:
    from ._kernels import Kernel

UNKNOWN = -1  # a size that is left to the shapes, or the rank of a result that is yet to be made

# Folding --------------------------------------------------------------------------------------------------------------


class Fold(NamedTuple):
    """Several dimensions that stand for one size, wherever that is a whole dimension."""

    size: str | None = None
    lengths: tuple[Any, ...] = ()

    def fold(self, parameter: Parameter, shape: Sequence[Any]) -> list[Any]:
        rest = iter(shape)
        counts = [len(self.lengths) if size and size == self.size else 1 for size in parameter.sizes]
        return [math.prod([next(rest) for _ in range(count)]) for count in counts]

    def unfold(self, parameter: Parameter, shape: Sequence[Any]) -> list[Any]:
        pairs = zip(parameter.sizes, shape)
        return [each for size, length in pairs for each in (self.lengths if size and size == self.size else [length])]


def _refuse_rank(kernel: Kernel, parameter: Parameter, rank: int, reason: str) -> Error:
    wanted = 1 if parameter.packed else len(parameter.sizes)
    if parameter.record is not None and not reason:
        reason = f", with the {parameter.record.itemsize} bytes of a record as its last dimension"
    return Error(f"kernel '{kernel.name}': '{parameter.name}' must have rank {wanted}, not {rank}{reason}")


def find_folded(kernel: Kernel, ranks: Sequence[int], fewest: int = 1) -> tuple[Parameter | None, int]:
    """The first input whose rank is not its parameter's, and how many dimensions stand for its first."""
    given = [(each, rank) for each, rank in zip(kernel.parameters, ranks) if rank != UNKNOWN]
    first, count = None, 1
    for parameter, rank in given:
        wanted = len(parameter.sizes)
        size = parameter.sizes[0] if wanted and parameter.direction != "out" and not parameter.packed else None
        if first or not size or rank == wanted or rank - wanted + 1 < fewest:
            continue
        if rank > wanted and kernel._do_rows_meet(kernel.sizes.index(size)):
            advice = "use torch.vmap or `batch` to keep several apart, or reshape to join them"
            raise _refuse_rank(kernel, parameter, rank, f"; rows along {size} affect one another, so {advice}")
        first, count = parameter, (rank - wanted) // parameter.sizes.count(size) + 1
    for parameter, rank in given:
        more = (count - 1) * parameter.sizes.count(first.sizes[0]) if first else 0
        if rank == (wanted := 1 if parameter.packed else len(parameter.sizes) + more):
            continue
        if not first or not more or first is parameter:
            advice = "; give one row as x[None]" * (rank == len(parameter.sizes) - 1 and parameter.record is None)
            raise _refuse_rank(kernel, parameter, rank, advice.replace("x[", f"{parameter.name}["))
        others = f"; or else {first.sizes[0]} stands for {count} dimensions, and '{parameter.name}' needs rank {wanted}"
        raise _refuse_rank(kernel, first, ranks[kernel.parameters.index(first)], f"{others}, not {rank}")
    return first, count


def find_fold(kernel: Kernel, shapes: Sequence[Sequence[Any]], fewest: int = 1) -> Fold:
    """From those of the inputs."""
    by_name = {each.name: shape for each, shape in zip(kernel._inputs, shapes)}
    ranks = [len(by_name[each.name]) if each.name in by_name else UNKNOWN for each in kernel.parameters]
    first, count = find_folded(kernel, ranks, fewest)
    return Fold(first.sizes[0], tuple(by_name[first.name][:count])) if first else Fold()


# Formulas -------------------------------------------------------------------------------------------------------------


def _list_operations(torch: Any) -> dict[str, Callable[..., Any]]:
    """Those that PyTorch can do on symbols. A choice makes it keep a graph for each side."""
    same = {"add": "add", "subtract": "sub", "multiply": "mul", "negate": "neg", "abs": "abs", "less": "lt"}
    same |= {"less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne"}
    return {f"integer {name}": getattr(operator, own) for name, own in same.items()} | {
        "integer floor_divide": lambda a, b: 0 if b == 0 else a // b,
        "integer modulo": lambda a, b: 0 if b == 0 else a % b,
        "integer min": torch.sym_min,
        "integer max": torch.sym_max,
        "integer shift_left": lambda a, b: a * 2 ** operator.index(b),
        "integer shift_right": lambda a, b: a // 2 ** operator.index(b),
        "integer bit_and": _mask,
        "integer and": lambda a, b: a and b,
        "integer or": lambda a, b: a or b,
        "integer not": operator.not_,
        "integer select": lambda condition, a, b: a if condition else b,
        "integer convert": lambda a: int(bool(a)),
    }


def _mask(a: Any, b: Any) -> Any:
    """The usual masks take a remainder, or round down to a multiple."""
    value, mask = (b, a) if isinstance(a, int) else (a, operator.index(b))
    if mask >= 0 and not mask & (mask + 1):
        return value % (mask + 1)
    return value // -mask * -mask if mask < 0 and not -mask & (-mask - 1) else operator.index(value) & mask


def _evaluate(formulas: str, leaves: Sequence[Any], torch: Any) -> list[Any]:
    """None for a result that takes more than integers, such as an element of a table."""
    operations, nodes = _list_operations(torch), dict[str, Any]()
    *lines, results = formulas.split("\n")
    for number, kind, name, *words in map(str.split, lines):
        if kind == "integer" and name in ("size", "constant"):
            nodes[number] = leaves[int(words[0])] if name == "size" else int(words[0])
        elif (operation := operations.get(f"{kind} {name}")) and all(each in nodes for each in words):
            nodes[number] = operation(*(nodes[each] for each in words))
    return [nodes.get(each) for each in results.split()]


def shape_results(kernel: Kernel, values: Sequence[Any], torch: Any) -> list[list[Any]]:
    """The values are an operator's. Whether their shapes agree is tested when it runs."""
    count, handle = len(kernel._inputs), kernel._unit.handle
    fold, numbers = find_fold(kernel, [each.shape for each in values[:count]]), iter(values[count:])
    free = {size: next(numbers) for size in kernel._free}
    leaves = [free.get(size, UNKNOWN) for size in kernel.sizes]
    is_given = bytes(not isinstance(each, int) or each != UNKNOWN for each in leaves)
    for parameter, value in zip(kernel._inputs, values):
        leaves += [next(numbers) for _ in parameter.sizes] if parameter.packed else fold.fold(parameter, value.shape)
    results = _evaluate(extension().write_formulas(handle, kernel._number, is_given), leaves, torch)
    sizes, lengths = results[: len(kernel.sizes)], iter(results[len(kernel.sizes) :])
    if any(each is None for each in sizes):
        raise Error(f"kernel '{kernel.name}': its sizes cannot be traced from the shapes, so pass them")
    if any(each is None for each in results) or all(isinstance(each, int) for each in sizes):
        # This ties a compiled graph to the value of each symbol.
        shapes = extension().find_shapes(handle, kernel._number, [operator.index(each) for each in sizes])
    else:
        shapes = [[next(lengths) for _ in each.sizes] for each in kernel._outputs]
    return [fold.unfold(*pair) for pair in zip(kernel._outputs, shapes)]
