"""Runs the kernels of one spec on arrays, alike on the interpreter and on compiled targets."""

from random import Random

import numpy as np
from ckrt import DEVICES
from conftest import FLUSHING, load_emulator, load_jit
from generated import STORAGE, TARGETS, DeviceLibrary, JitLibrary, from_bf16, read_header
from random_specs.cpu import guarded

CPU_TARGETS = ["ref", *TARGETS, *(f"jit-{target}" for target in TARGETS)]
EVERY_TARGET = [*CPU_TARGETS, *DEVICES]
# The forms as they are chosen, and all that fit, through the JIT and through the printer of C.
FORMS = [f"jit-{TARGETS[-1]}", f"jit-{TARGETS[:2][-1]} every-form", f"{TARGETS[-1]} every-form"]


class Runner:
    def __init__(self, build, ckgen, text, target, *options, strategy=None, **settings):
        options += ("--strategy", strategy) if strategy else ()
        self.ckgen, self.flushes = ckgen, target in FLUSHING
        self.folder = build.source(text, "-t", "c")
        self.kernels = read_header((self.folder / "kernels.h").read_text())
        if target.startswith("jit-"):
            self.library = JitLibrary(load_jit(), self.folder, target.removeprefix("jit-"), strategy=strategy)
        elif target in DEVICES:
            self.library = DeviceLibrary(load_emulator(target), self.folder, target)
        else:
            self.library = None if target == "ref" else build.library(text, "-t", target, *options, **settings)

    def __call__(self, name, /, **given):
        """Gives the outputs in order, or the only one. Sizes that no input shows must be given; bf16 comes as f32."""
        kernel = self.kernels[name]
        sizes = {size: given[size] for size in kernel.sizes if size in given}
        inputs = {}
        for each in kernel.parameters:
            if each.direction != "out":
                inputs[each.name] = np.array(given[each.name], STORAGE[each.type], order="C")
                shape = zip(each.dimensions, inputs[each.name].shape)
                sizes |= {size: length for size, length in shape if size in kernel.sizes}
        if self.library:
            values = {
                each.name: each.sample(sizes, np.random.default_rng(0)) for each in kernel.parameters if each.written
            }
            values |= inputs
            self.execute(name, sizes, values)
            values |= {each.name: from_bf16(values[each.name]) for each in kernel.parameters if each.type == "bf16"}
        else:
            values = self.ckgen.run(self.folder / "kernels.ck", inputs | sizes, "-k", name, "-t", "ref")
        outputs = [values[output] for output in kernel.outputs]
        return outputs[0] if len(outputs) == 1 else outputs

    def execute(self, name, sizes, values):
        self.library.bits(name, sizes, values)


class GuardedRunner(Runner):
    """For one of FORMS. Repeats each call in shares and in place, against guard pages, and wants the same bits."""

    def __init__(self, build, ckgen, text, form):
        target, _, self.strategy = form.partition(" ")
        super().__init__(build, ckgen, text, target, strategy=self.strategy or None)

    def execute(self, name, sizes, values):
        kernel, random, results = self.kernels[name], Random(str(sizes)), []
        for shares, pair in [(1, None), (3, None), (7, None), *((2, pair) for pair in kernel.in_place)]:
            own = {
                key: guarded(each.nbytes, random).view(each.dtype).reshape(each.shape) for key, each in values.items()
            }
            for key, each in values.items():
                own[key][...] = each
            own |= {pair[0]: own[pair[1]]} if pair else {}
            if isinstance(self.library, JitLibrary):
                self.library.bits(name, sizes, own, range(shares)[::-1])
            else:
                call = self.library.call(name, sizes, own)
                call.in_shares(shares, guarded(call.workspace(shares), random))
            results.append({key: own[key] for key in kernel.outputs})
            for key, each in results[-1].items():
                assert each.tobytes() == results[0][key].tobytes(), f"{key} in {shares} shares, in place: {pair}"
        values |= results[0]


def same(actual, expected):
    """Equal numbers, NaN matching NaN."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def whole(*shape):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)
