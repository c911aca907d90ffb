"""Calls ckgen's kernels on NumPy arrays, and as PyTorch operators whose autograd is the derived gradient."""

from __future__ import annotations

import os
import re
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ._kernels import Kernel, find_kernel, register_if_wanted
from ._native import Error, extension
from ._parameters import SPELLINGS, Packed, Parameter
from ._sources import Defines, Files, Source, Unit, find_unit, list_shipped, making

__version__ = "0.1.0"
__all__ = ["Error", "Kernel", "Packed", "Parameter", "Spec", "load", "parse", "shipped"]

_Folders = Iterable[str | os.PathLike[str]]
_MATHS = ("default", "sleef")


def load(path: str | os.PathLike[str], /, *, include: _Folders = (), **defines: str | int) -> Spec:
    """Opens a .ck file. `include` lists folders, as `-I` does, and `math="sleef"` is as `--math`.

    Each other keyword overrides a type or fixes a size.
    """
    return _search(Path(path).read_bytes(), os.fspath(path), True, include, defines)


def parse(text: str, /, *, include: _Folders = (), **defines: str | int) -> Spec:
    """As `load`, for the text of a spec. It imports only from `include` and from the shipped specs."""
    if re.fullmatch(r"\S+\.ck", text):
        raise Error(f"`parse` takes the text of a spec; for a file, use ckgen.load({text!r})")
    return _search(text.encode(), "<text>", False, include, defines)


def shipped(name: str, /, **defines: str | int) -> Spec:
    """As `load`, for one of the specs that come with ckgen, such as "wkv7.ck"."""
    paths = {os.path.basename(path): path for path in list_shipped()}
    if not (path := paths.get(name.removesuffix(".ck") + ".ck")):
        raise Error(f"there is no shipped spec '{name}'; there are {', '.join(paths)}")
    return _search(list_shipped()[path], path, False, (), defines)


def _spell(value: Any) -> str:
    """A type may also be given as NumPy or PyTorch has it."""
    return SPELLINGS.get(value.__name__ if isinstance(value, type) else str(value).removeprefix("torch."), str(value))


def _search(text: bytes, path: str, is_file: bool, include: _Folders, given: dict[str, str | int]) -> Spec:
    """Reads the imports afresh, since they are a part of what the spec is."""
    # A spec may have a type or a size with the name of either option.
    if isinstance(include, str | int):
        if not re.search(rb"\binclude\b", text):
            raise Error(f"`include` names folders, so give a list, as in include=[{include!r}]")
        given = {"include": include, **given}
        include = ()
    math = str(given.pop("math")) if given.get("math") in _MATHS else "default"
    if "math" in given and not re.search(rb"\bmath\b", text):
        raise Error(f"`math` is 'default' or 'sleef', not {given['math']!r}")
    source = Source(text, path, tuple((name, _spell(to)) for name, to in given.items()), (), math)
    if re.search(rb"\bimport\b", text):
        found = source.open(is_file, tuple(map(os.fsencode, include)))
        source = source._replace(files=tuple(extension().list_imports(found)))
    return _open(*source)


_specs: weakref.WeakValueDictionary[Source, Spec] = weakref.WeakValueDictionary()

# A function may open a spec at each of its calls, and hold on to nothing.
_reopened: deque[Spec] = deque(maxlen=16)


def _open(
    text: bytes, path: str, defines: Defines, files: Files = (), math: str = "default", only: str | None = None
) -> Spec:
    """Reads no file. Pickles hold a call of this."""
    source = Source(text, path, defines, files, math, only)
    with making:
        if (spec := _specs.get(source)) is None:
            spec = _specs[source] = Spec(unit := find_unit(source))
            if unit.is_reopened:
                _reopened.append(spec)
    register_if_wanted(spec.kernels.values())
    return spec


class Spec:
    """The kernels of a spec, by name. Each variant of one is compiled by the first call that takes it."""

    def __init__(self, unit: Unit) -> None:
        self._source = unit.source
        self.kernels = {name: find_kernel(unit, name) for name in unit.numbers}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.kernels:
            raise Error(f"{self._source.path} has no kernel '{name}'; it has {', '.join(self.kernels)}")
        return self.kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __repr__(self) -> str:
        return f"<ckgen spec {self._source.path}: {', '.join(self.kernels)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, tuple(self._source)
