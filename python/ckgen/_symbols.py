"""Gives shapes in terms of PyTorch's symbolic integers, so that one compiled or exported graph serves every size.

The library takes only numbers. Here the dimensions are read as the spec writes them: `u: f32[N + 2]` with the length
`s0` gives `N = s0 - 2`. Nothing is checked, since the library does that when the graph runs.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: 0 if b == 0 else a // b,
    ast.Mod: lambda a, b: 0 if b == 0 else a % b,
}
_FUNCTIONS = {"_min": torch.sym_min, "_max": torch.sym_max}


class Unreadable(Exception):
    """Only the library can tell, from numbers."""


class Sizes:
    """`values` has None for a size that is not known yet. `constant` gives the value of any other name."""

    def __init__(self, values: dict[str, Any], constant: Callable[[str], int]) -> None:
        self.values, self.constant = values, constant

    def solve(self, equations: Sequence[tuple[str, Any]]) -> None:
        """Each is a dimension and its length. They are taken in the order of ckgen_solve_sizes."""
        for _ in self.values:
            for text, length in equations:
                unknown = {
                    name for name in re.findall(r"\w+", text) if name in self.values and self.values[name] is None
                }
                if len(unknown) == 1:
                    self._solve_for(unknown.pop(), _parse(text), length)
        if any(value is None for value in self.values.values()):
            raise Unreadable

    def length_of(self, text: str) -> Any:
        return self._evaluate(_parse(text), self.values)

    def _solve_for(self, name: str, dimension: ast.expr, length: Any) -> None:
        if _degree(dimension, name) != 1:
            return
        rest, next_one = (self._evaluate(dimension, self.values | {name: guess}) for guess in (0, 1))
        if next_one != rest:
            self.values[name] = (length - rest) // (next_one - rest)

    def _evaluate(self, node: ast.expr, values: dict[str, Any]) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return values[name[1:]] if name[1:] in values else self.constant(name[1:])
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand, values)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._evaluate(left, values), self._evaluate(right, values))
            case ast.Call(ast.Name(name), [left, right]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._evaluate(left, values), self._evaluate(right, values))
        raise Unreadable


def _parse(text: str) -> ast.expr:
    """Each name gets an underscore before it, since Python may reserve it."""
    try:
        return ast.parse("(" + re.sub(r"\b(?=[A-Za-z_])", "_", text) + "\n)", mode="eval").body
    except SyntaxError:
        raise Unreadable from None


def _degree(node: ast.expr, size: str) -> int:
    """As a polynomial in that size; over 1 if it is none."""
    match node:
        case ast.Name(name):
            return name[1:] == size
        case ast.UnaryOp(ast.USub(), operand):
            return _degree(operand, size)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return max(_degree(left, size), _degree(right, size))
        case ast.BinOp(left, ast.Mult(), right):
            return _degree(left, size) + _degree(right, size)
    return 2 * any(isinstance(each, ast.Name) and each.id[1:] == size for each in ast.walk(node))
