"""What a spec is made from, and the open specs, each of which lasts as long as a kernel of it does."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections import deque
from functools import cache
from typing import Any, NamedTuple

from ._native import Error, extension

Defines = tuple[tuple[str, str], ...]
Files = tuple[tuple[bytes, bytes, bool], ...]  # what each `import` gets: a path, a text, and whether it is shipped

# Two threads must not make the same spec, kernel or operator.
making = threading.RLock()
os.register_at_fork(before=making.acquire, after_in_parent=making.release, after_in_child=making.release)


@cache
def list_shipped() -> dict[str, bytes]:
    """By a path that no file is likely to have."""
    return {f"<shipped>/{os.fsdecode(name)}": text for name, text, _ in extension().list_shipped()}


class Source(NamedTuple):
    text: bytes
    path: str
    defines: Defines
    files: Files
    math: str
    only: str | None = None  # the one kernel that is wanted of it

    def open(self, is_file: bool = False, folders: tuple[bytes, ...] = ()) -> Any:
        path, uses_sleef = os.fsencode(self.path), self.math == "sleef"
        return extension().open_spec(self.text, path, self.defines, uses_sleef, is_file, folders, self.files, self.only)


class Unit:
    """An open spec."""

    def __init__(self, source: Source, is_reopened: bool) -> None:
        self.source, self.is_reopened = source, is_reopened
        self.handle = source.open()
        for name, _ in source.defines:
            if not extension().uses_define(self.handle, name):
                raise Error(f"{source.path} has no type or size '{name}' to define")
        self.descriptions = extension().list_kernels(self.handle)
        self.numbers: dict[str, int] = {each[0]: number for number, each in enumerate(self.descriptions)}
        self.kernels: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def identify(self, name: str) -> str:
        """Later versions may improve a shipped spec, so only its name counts, and what was derived from it."""
        text, path, defines, _, math, _ = self.source
        if path in list_shipped() and text.startswith(shipped := list_shipped()[path]):
            return repr((path, name, text[len(shipped) :], sorted(defines), math))
        return str(extension().identify(self.handle, self.numbers[name]))

    def find_free_name(self, name: str) -> str:
        """For one more kernel, which must hide no imported one."""
        while re.search(rb"\bkernel(\s|#.*)+%b\b" % name.encode(), self.source.text) or any(
            name.encode() in text for _, text, _ in self.source.files
        ):
            name += "_"
        return name


units: weakref.WeakValueDictionary[Source, Unit] = weakref.WeakValueDictionary()
_opened_lately: deque[int] = deque(maxlen=64)


def find_unit(source: Source) -> Unit:
    with making:
        if (unit := units.get(source)) is None:
            unit = units[source] = Unit(source, hash(source) in _opened_lately)
            _opened_lately.append(hash(source))
        return unit
