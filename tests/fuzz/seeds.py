"""seeds.py spec|npy FOLDER: writes the files that a fuzzer starts from."""

import itertools
import re
import sys
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parent.parent
sys.path.append(str(TESTS))

from random_specs.disguises import spec_texts  # noqa: E402
from random_specs.kernels import random_kernel  # noqa: E402


def call_of(path, found):
    """A kernel that has the parameters of a shipped one, and calls that."""
    groups = re.findall(r"\b(in|out|inout) ([\w, ]+):", found[2])
    results, arguments = (", ".join(names for role, names in groups if (role == "out") == out) for out in (True, False))
    heading = found[0].split("{")[0].replace(f"kernel {found[1]}", "kernel caller")
    return f'import "{path.name}"\n{heading}{{\n  {results}{" = " * bool(results)}{found[1]}({arguments})\n}}'


def write_specs(folder):
    """Each shipped or tested kernel with what it uses, a call of each shipped one, and their gradients."""
    for path in [*TESTS.parent.glob("specs/*.ck"), *TESTS.rglob("*.ck")]:
        text = re.sub(r"#.*", "", path.read_text())
        shared = "".join(re.findall(r"^(?:fn|type|import|const|record) .*\n(?:[ \]}].*\n)*", text, re.MULTILINE))
        earlier = {}
        for found in re.finditer(r"^kernel (\w+)[^=\n{]*?\(([^{]*)\{(?:.*\}$|(?s:.*?)^\})", text, re.MULTILINE):
            callees = "".join(f"{callee}\n" for name, callee in earlier.items() if f" {name}(" in found[0])
            earlier[found[1]] = callees + found[0]
            seeds = {found[1]: shared + earlier[found[1]]}
            if path.parent.name == "specs":
                seeds["caller"] = call_of(path, found)
            inputs = ", ".join(re.findall(r"\bin (\w+)[\w, ]*: *(?:real|b?f\d+)", found[2]))
            for name, seed in seeds.items():
                stem = f"{path.stem}-{found[1]}{'-called' * (name != found[1])}"
                (folder / f"{stem}.ck").write_text(seed)
                if inputs:
                    (folder / f"{stem}-grad.ck").write_text(f"{seed}\nkernel derived = grad({name}, {inputs})\n")


def write_random_specs(folder):
    """Short ones with calls or records, each in one file."""
    for kernel in map(random_kernel, range(300)):
        text = "".join(spec_texts([kernel]))
        if (kernel.has_calls or kernel.has_records) and len(text) < 1200:
            (folder / f"random-{kernel.name}.ck").write_text(text)


def write_arrays(folder):
    cases = itertools.product(["<f2", ">f4", "<f8", "i1", ">i4", "<u8", "?"], [(), (0, 2), (2, 3, 2)], "CF", [1, 2, 3])
    for number, (dtype, shape, order, version) in enumerate(cases):
        array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype, order=order)
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))


if __name__ == "__main__":
    for write in {"spec": [write_specs, write_random_specs], "npy": [write_arrays]}[sys.argv[1]]:
        write(Path(sys.argv[2]))
