"""`batch` gives what a loop over its members does, for drawn layers, their gradients and the language's corners."""

import re
from random import Random

import numpy as np
import pytest
from generated import TARGETS
from layer_specs import DRAWERS
from runner import GuardedRunner, Runner
from test_backward import agree, as_list, draw_inputs, with_gradients

MEMBERS = 3


def compare_with_a_loop(build, ckgen, spec, name, sizes, random):
    kernel = Runner(build, ckgen, spec, "ref").kernels[name]
    sizes = {size: sizes[size] for size in kernel.sizes}
    members = [draw_inputs(kernel, sizes, seed) for seed in range(MEMBERS)]
    mapped = random.sample(sorted(members[0]), random.randint(1, len(members[0])))
    spec += f"\nkernel many = batch({name}, {', '.join(mapped)})"
    reference, run = Runner(build, ckgen, spec, "ref"), GuardedRunner(build, ckgen, spec, f"jit-{TARGETS[-1]}")
    looped = [reference(name, **members[0] | {each: own[each] for each in mapped}, **sizes) for own in members]
    given = members[0] | {each: np.stack([own[each] for own in members]) for each in mapped} | sizes
    for runner in (reference, run):
        agree(as_list(runner("many", **given)), [np.stack(each) for each in zip(*map(as_list, looped))])


@pytest.mark.parametrize("seed", range(2 * len(DRAWERS)))
def test_drawn_layers(build, ckgen, seed):
    text, small, _ = DRAWERS[seed // 2](Random(seed))
    compare_with_a_loop(build, ckgen, with_gradients(text), "fg"[seed % 2], small, Random(seed))


CORNERS = """record pair { a: u8, b: i16[2] }
const TABLE: f32[3] = [1, 2, 4]
kernel f[N](in p: pair[N], in by: f32, in count: i32[N], in keep: bool[N], in w: f32[N, 4] packed,
            inout bins: i32[3], out q: pair[N], out y: f32[N] strided, out BATCH: f32) {
  bins[p[n].a % 3] += keep[n]
  q[n].a = p[n].a  q[n].b[i] = p[n].b[1 - i]
  y[n] = by * sum(k < min(count[n], 4): w[n, k] * TABLE[k % 3])
  BATCH = max(n: y[n])
}
kernel many = batch(f, p, by, count)
kernel more = batch(many, keep)"""


def test_records_scalars_scatters_and_batches_of_batches(ckgen):
    spec = ckgen.write("f.ck", CORNERS)
    ckgen("check", spec, "-k", "more", "-t", TARGETS[-1], "N=5", "BATCH2=2", "BATCH3=3")
    random = np.random.default_rng(0)
    mapped = {
        "p": random.integers(0, 256, (2, 5, 5), "u1"),
        "by": np.float32([2, 3]),
        "count": random.integers(0, 6, (2, 5)),
    }
    mapped["bins"] = np.int32([[0, 1, 2], [3, 4, 5]])
    shared = {"keep": np.bool_([1, 1, 0, 1, 1]), "w": random.normal(size=(5, 4))}
    whole = ckgen.run(spec, mapped | shared, "-k", "many", "-t", "ref")
    for member in range(2):
        own = ckgen.run(spec, {name: each[member] for name, each in mapped.items()} | shared, "-k", "f", "-t", "ref")
        assert {name: each.tolist() for name, each in own.items()} == {
            name: whole[name][member].tolist() for name in own
        }


def test_a_batch_has_a_gradient(ckgen):
    text = """kernel f[T](in x: f32[T], in rate: f32, out y: f32[T]) {
      carry s = 0  scan t < T { s = tanh(s * rate + x[t])  y[t] = silu(s) }
    }
    kernel many = batch(f, x)  kernel g = grad(many, x, rate)"""
    assert "differences" in ckgen("check", ckgen.write("f.ck", text), "-k", "g", "-t", "ref", "T=9", "BATCH=2").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("batch(f, y)", "'f' has no input 'y'"),
        ("batch(f, by, by)", "named twice"),
        ("batch(f, w)", "a whole batch must share it"),
        ("batch(deep, x)", "rank above 8"),
    ],
)
def test_refusals(ckgen, line, message):
    deep = "kernel deep(in x: f32[1, 1, 1, 1, 1, 1, 1, 1], out y: f32) { y = 0 }"
    assert re.search(
        message, ckgen(ckgen.write("f.ck", f"{CORNERS}\n{deep}\nkernel g = {line}"), "-o", ".", status=1).stderr
    )
