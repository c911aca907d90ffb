"""What calls, records, tables, ranges and several stores mean, against NumPy."""

import ctypes
import re

import numpy as np
import pytest
from generated import command
from runner import EVERY_TARGET, Runner, same, whole

BLOCK = np.dtype([("tag", "u1"), ("scale", "<f2"), ("codes", "u1", 4), ("offset", "<i4")])


@pytest.fixture(params=EVERY_TARGET)
def run(request, build, ckgen, root):
    return Runner(build, ckgen, (root / "tests/kernels/programs.ck").read_text(), request.param)


def test_calls_take_parts_sizes_and_tensors_to_update(run):
    x, w = whole(19, 21), whole(2, 21, 21)
    y, high, near = run("calls", x=x, w=w)
    top = (x @ w[0] @ w[1]).max(1)
    same(y, x @ w[0] @ w[1])
    same(near, np.convolve(top, [1, 1, 1], "same"))
    same(high, top + near[0])


def test_calls_in_a_scan(run):
    x, w = whole(5, 9), whole(2, 9, 9)
    same(run("layers", x=x, w=w), [x @ w[0] @ w[0], x @ w[0] @ w[1] @ w[1]])


def test_a_callee_sees_and_gives_its_own_types(run):
    same(run("narrowed", x=[1, -40, 100, 300, -300]), [1002, 920, 1127, 1127, 872])


def test_records_are_bytes_without_padding(run):
    x = np.random.default_rng(0).integers(0, 256, (37, 4))
    blocks = np.zeros(37, BLOCK)
    blocks["tag"], blocks["scale"], blocks["codes"], blocks["offset"] = (
        np.arange(37) & 1,
        x[:, 0] / 2,
        x,
        -70000 * x[:, 1],
    )
    same(run("encode", x=x), blocks.view(np.uint8).reshape(37, 11))
    codes = (x[:, :, None] >> np.arange(0, 8, 2)).reshape(37, 16) & 3
    values = x[:, :1] / 2 * (2 * codes - 3) + (blocks["offset"] * (2.0 + 2 * blocks["tag"]))[:, None]
    same(run("decode", x=blocks.view(np.uint8).reshape(37, 11)), values.astype(np.float32))
    same(run("round_trip", x=x), values.astype(np.float32))
    blocks["offset"], v = 0, whole(37, 16)
    total = run("decoded_dot", x=blocks.view(np.uint8).reshape(37, 11), v=v.ravel())
    assert total == (x[:, :1] / 2 * (2 * codes - 3) * v).sum()


def test_a_function_takes_parts_of_tensors(run):
    x = whole(19, 23)
    same(run("gram", x=x), x @ x.T)


def test_several_stores_and_their_gradient(run):
    at = np.random.default_rng(0).integers(-1, 8, 23)
    x = (np.random.default_rng(1).permutation(23 * 5).reshape(23, 5) - 57).astype(np.float32)  # with no ties
    x[x == -9] = 99
    member = (at == np.arange(7)[:, None]).astype(np.float32)
    total, top = member @ x, np.where(member[:, :, None], x, -9).max(1).clip(-9)
    sums = total.sum(1)
    assert 1 not in sums
    given = run("scatters", id=at, x=x, E=7)
    same(given[:2], [total, top])
    same(given[2], [sums, sums.clip(None, 1)])
    d_total, d_top, d_parts = whole(7, 5), whole(7, 5)[::-1], whole(2, 7)
    d_rows = d_total + (d_parts[0] + d_parts[1] * (sums < 1))[:, None]
    expected = member.T @ d_rows + (member.T @ d_top) * (member.T @ top == x)
    same(run("scatters_backward", id=at, x=x, d_total=d_total, d_top=d_top, d_parts=d_parts), expected)


def test_ranges_and_extents_from_the_output(run):
    u, d_second, d_rest = whole(39), whole(37), whole(37)[::-1]
    same(run("ranges", u=u, N=37), [np.diff(u, 2), np.cumsum(u[::-1])[::-1][1:-1]])
    expected = np.convolve(d_second, [1, -2, 1]) + np.cumsum([0, *d_rest, 0])
    same(run("ranges_backward", u=u, d_second=d_second, d_rest=d_rest), expected)


def test_narrow_and_unsigned_integers(run):
    random = np.random.default_rng(0)
    a, b, c = (random.integers(*ends, 67) for ends in ((-(2**15), 2**15), (0, 2**16), (0, 2**32)))
    flag = random.integers(0, 3, 67) * 100
    ones = [int(value).bit_count() for value in c] + (flag > 0)
    expected = [(a + b).clip(None, 2**15 - 1), (a ^ b).clip(0), 2**32 - 1 - c, a >> 8 & 1, ones]
    same(run("integers", a=a, b=b, c=c, flag=flag), expected)


def test_rounding_signs_and_detach(run):
    x = np.float32([-2.5, -1, -0.25, 0.5, 3, 2**24, -(2**30), 7.75] * 3)
    s = np.float32([-0.0, 0.0, -np.inf] * 8)
    given = run("rounding", x=x, s=s)
    expected = [np.ceil(x), np.trunc(x), np.copysign(x, s), x * x]
    same(given, expected)
    same(np.signbit(given), np.signbit(expected))
    ones = np.ones_like(x)
    slope = run("rounding_backward", x=x, s=s, d_up=ones, d_cut=ones, d_sided=2 * ones, d_held=ones)
    same(slope, 2 * np.sign(x) * np.copysign(ones, s) + x)


def test_a_packed_input_is_refused_unless_packed_for_this_call(build):
    text = "kernel f[N, K](in w: f32[N, K] packed, in x: f32[K], out y: f32[N]) { y[n] = sum(k: w[n, k] * x[k]) }\n"
    library = build.library(text + text.replace("f[", "other[").replace("f32[N, K]", "i32[N, K]"), "-t", "c")
    w, x, y = whole(6, 4), whole(4), np.zeros(6, np.float32)

    def pack(name, *sizes, room=0):
        measure = library.object[f"ck_{name}_packed_bytes_w"]
        measure.restype = ctypes.c_int64
        sizes = [ctypes.c_int64(size) for size in sizes]
        buffer = np.zeros(measure(*sizes) + room, np.uint8)
        status = library.object[f"ck_{name}_pack_w"](w.ctypes, *sizes, buffer.ctypes, ctypes.c_int64(buffer.size))
        return buffer if status == 0 else status

    def call(buffer):
        return library.call("f", {"N": 6, "K": 4}, {"w": buffer, "x": x, "y": y}).plain()

    assert pack("f", 6, 4, room=-1) == -5
    assert [call(buffer) for buffer in (pack("f", 4, 6), pack("other", 6, 4), whole(64, 4))] == [-9] * 3
    assert not y.any()
    assert call(pack("f", 6, 4)) == 0
    same(y, w @ x)


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize("tokens", [1, 4, 70])
def test_a_layer_of_many_products_is_right_in_each_class(ckgen, root, tokens):
    spec, sizes = root / "examples/pytorch/blocks.ck", ["H=3", "P=6", "F=41", f"T={tokens}"]
    ckgen("check", spec, "-k", "transformer_layer", "-t", "jit", "--threads", "3", *sizes)


def test_each_of_many_products_gets_a_register_tile(ckgen, root):
    said = ckgen("explain", root / "examples/pytorch/blocks.ck", "-k", "transformer_layer", "-t", "avx2").stdout
    many_rows = said.split("transformer_layer for ")[1]
    for product in ("q", "k", "v", "attended", "gate", "up", "down"):
        (phase,) = (each for each in many_rows.split("phase ") if re.search(rf" {product}(_tile)?: sum\n", each))
        assert "_panel\n" in phase and "at a time" in phase and "lanes x" in phase, product


@pytest.mark.parametrize("steps", [3, 9])
def test_stores_in_a_scan_of_another_length(ckgen, root, steps):
    said = ckgen("check", root / "tests/kernels/overlays.ck", "-t", "c", "T=5", f"K={steps}").stdout
    assert said.count("differences") == 3


def test_the_bytes_of_records_are_never_in_place(build):
    text = "record r { q: u8[4] } kernel f[N](in x: r[N], out y: u8[N, 4]) { y[n, i] = x[N - 1 - n].q[i] }"
    assert "In place" not in (build.source(text, "-t", "c") / "kernels.h").read_text()


def test_two_records_of_one_name_get_two_structs(ckgen):
    text = 'import "ggml.ck" kernel theirs = quantise_q8_0 record q8_0 { a: f32 }\n'
    ckgen(ckgen.write("two.ck", text + "kernel f(in x: q8_0, out y: f32) { y = x.a }"), "-t", "c", "-o", ".")
    ckgen.write(
        "use.c", '#include "two.h"\n_Static_assert(sizeof(struct ck_q8_0) + sizeof(struct ck_q8_0_0) == 38, "");'
    )
    command("cc", "-fsyntax-only", "use.c", cwd=ckgen.folder)


def test_only_the_listed_combinations_are_specialized(ckgen):
    text = "kernel f[A, B](out y: f32[A, B]) { specialize (A, B) = (6, 9), (8, 12)\n y[a, b] = a + b }"
    ckgen(ckgen.write("pairs.ck", text), "-t", "c", "-o", "out")
    source = (ckgen.folder / "out/pairs.c").read_text()
    assert "A == 6 && B == 9" in source and "A == 8 && B == 12" in source and "A == 6 && B == 12" not in source
