"""seeds.py spec|npy FOLDER: writes the files that a fuzzer starts from."""

import itertools
import re
import sys
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parent.parent


def write_specs(folder):
    """Each shipped or tested kernel, after its file's functions and types, and with a gradient."""
    for path in [*TESTS.parent.glob("specs/*.ck"), *TESTS.rglob("*.ck")]:
        text = re.sub(r"#.*", "", path.read_text())
        shared = "".join(re.findall(r"^(?:fn|type) .*\n(?:  .*\n)*", text, re.MULTILINE))
        for found in re.finditer(r"^kernel (\w+)[^=\n{]*?\(([^{]*)\{(?:.*\}$|(?s:.*?)^\})", text, re.MULTILINE):
            (folder / f"{path.stem}-{found[1]}.ck").write_text(shared + found[0])
            if inputs := re.findall(r"\bin (\w+)[\w, ]*: *(?:real|b?f\d+)", found[2]):
                gradient = f"\nkernel derived = grad({found[1]}, {', '.join(inputs)})\n"
                (folder / f"{path.stem}-{found[1]}-grad.ck").write_text(shared + found[0] + gradient)


def write_arrays(folder):
    cases = itertools.product(["<f2", ">f4", "<f8", "i1", ">i4", "<u8", "?"], [(), (0, 2), (2, 3, 2)], "CF", [1, 2, 3])
    for number, (dtype, shape, order, version) in enumerate(cases):
        array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype, order=order)
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))


if __name__ == "__main__":
    {"spec": write_specs, "npy": write_arrays}[sys.argv[1]](Path(sys.argv[2]))
