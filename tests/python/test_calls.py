"""Calls as people write them, and what a call does to its process."""

import gc
import os
import pty
import signal
import subprocess
import sys
import textwrap
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ckgen
import numpy as np
import pytest
import torch

SPEC = ckgen.parse("""type real = f32
type index = i32
kernel norm[N, D](in x: real[N, D] strided, in w: real[D], in eps: f32, out y: real[N, D], out scale: real[N]) {
  scale[n] = rsqrt(sum(d: x[n, d] * x[n, d]) / D + eps)
  y[n, d] = x[n, d] * scale[n] * w[d]
}
kernel turn[N, D](in x: real[N, D], out y: real[D, N], out total: real[D]) {
  y[d, n] = x[n, d]  total[d] = sum(n: x[n, d])
}
kernel pick[N, V](in x: real[N, V], in at: i32[N], in keep: u8[N], out y: real[N]) {
  y[n] = keep[n] * (x[n, at[n]] ?? 0)
}
kernel add[N](in a, b: real[N], out y: real[N]) { y[i] = a[i] + b[i] }
kernel halve[N, D](inout x: real[N, D]) { x[n, d] = x[n, d] / 2 }
kernel next[N](in at: index[N], out then: index[N]) { then[i] = at[i] + 1 }
kernel scaled(in x, by: real, out y: real) { y = x * by }
kernel running[T](in x: real[T], out y: real[T]) { carry s = 0  scan t < T { s = s + x[t]  y[t] = s } }
kernel steps[T](in x: real[T], out y: real[T]) { y[t] = x[t] - (x[t - 1] ?? 0) }
kernel earlier[T](in x: real[T], out y: real[T]) { y[t] = sum(s < t: x[s]) }
kernel lagged[T](in x: real[T], in lag: i32, out y: real[T]) { y[t] = x[t - lag] ?? 0 }
kernel padded[T](in x: real[T], out y: real[T]) { let p[i < T + 1] = x[i] ?? 0  y[t] = p[t + 1] }
kernel centred[T](in x: real[T], out y: real[T]) { let mean = sum(t: x[t]) / T  y[t] = x[t] - mean }
kernel narrow[N](in a: f32[N], out y: f32[N]) { y = add(a, a) }
kernel shifted(in by: index, out y: i64) { y = by }
kernel pairs[T](in x: real[T], out y: real[T]) { y[t] = sum(s: abs(x[s] - x[t])) }
""")
KINDS = pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f4")
W = np.float32([1, 2, 3, 4])


def normed(x, w):
    return x * w / ((x * x).mean(-1)[..., None] + 0.5) ** 0.5


def python(script, *words, **settings):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(script), *words], timeout=120, check=False, **settings)


# Leading dimensions ---------------------------------------------------------------------------------------------------


@KINDS
def test_leading_dimensions_fold_into_the_first(kind):
    for x in (X, X[None], X[:, ::2], X.transpose(1, 0, 2), X[:0], X[:, :0], X[:, :1], np.tile(X, 2)[..., :4]):
        y, scale = SPEC["norm"](kind(x), kind(W), 0.5)
        assert y.shape == x.shape and scale.shape == x.shape[:-1]
        np.testing.assert_allclose(y, normed(x, W), rtol=1e-5)
    y, total = SPEC["turn"](kind(X))
    assert y.tolist() == X.transpose(2, 0, 1).tolist()
    np.testing.assert_allclose(total, X.sum((0, 1)), rtol=1e-5)
    assert SPEC["add"](kind(X), kind(X)).tolist() == (2 * X).tolist()
    SPEC["halve"](x := kind(X.copy()))
    assert x.tolist() == (X / 2).tolist()


def test_gradients_have_the_shapes_that_were_folded():
    x, w = (torch.from_numpy(each).double().requires_grad_() for each in (X, W))
    assert torch.autograd.gradcheck(SPEC["norm"], (x, w, 0.5))
    assert torch.autograd.gradcheck(SPEC["turn"], x)
    torch.library.opcheck(SPEC["turn"].operator, (x,))


@KINDS
def test_what_is_not_folded(kind):
    x = kind(X.copy())
    for call, message in [
        (lambda: SPEC["add"](x[0], x[0].reshape(4, 3)), r"dimensions \(3, 4\) in 'a', but for \(4, 3\) in 'b'"),
        (lambda: SPEC["add"](x[0], x[0].reshape(12)), "'a' must have rank 1, not 2; or else N .* 'b' needs rank 2"),
        (lambda: SPEC["norm"](x[0], kind(W.reshape(2, 2)), 0), "'w' must have rank 1, not 2"),
        (lambda: SPEC["halve"](x[:, :2]), "must be writable, aligned, contiguous"),
        *(
            (lambda name=name: SPEC[name](x), "along T")
            for name in ("running", "steps", "earlier", "pairs", "padded", "centred")
        ),
        (lambda: SPEC["lagged"](x, 1), "along T"),
    ]:
        with pytest.raises(ckgen.Error, match=message):
            call()
    assert x.tolist() == X.tolist()


# Types ----------------------------------------------------------------------------------------------------------------


@KINDS
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_type_follows_the_arguments(kind, dtype):
    x, w = X.astype(dtype), W.astype(dtype)
    y = SPEC["norm"](kind(x), kind(w), np.float64(0.5))[0]
    assert y.dtype == kind(x).dtype
    np.testing.assert_allclose(y, normed(x.astype("f8"), w), rtol=4 * np.finfo(dtype).eps)
    assert SPEC["scaled"](kind(np.array(3, dtype)), 0.5).dtype == y.dtype
    assert SPEC["next"](kind(np.int64([2**40]))).tolist() == [2**40 + 1]


def test_what_a_type_does_not_follow():
    assert SPEC["scaled"](np.float64(3), 2).dtype == SPEC["add"]([1, 2], [0.5, 0.5]).dtype == np.float32
    with torch.autocast("cpu"):
        assert SPEC["add"](*[torch.ones(2, dtype=torch.bfloat16)] * 2).dtype == torch.float32
    fixed = ckgen.parse("type real = f32\nkernel f(in x: real[1], out y: real) { y = x[0] }\nkernel g = f(real = f16)")
    for call, message in [
        (lambda: SPEC["add"](W.astype("f8"), W), "'b' must hold float64, not float32; it has the type of 'a'"),
        (lambda: SPEC["add"](np.arange(2), np.arange(2)), "must hold float32, not int64"),
        (lambda: fixed["g"](W[:1]), "must hold float16, not float32"),
    ]:
        with pytest.raises(ckgen.Error, match=message):
            call()


@KINDS
def test_integers_serve_where_their_values_fit(kind):
    x, at, keep = kind(X), np.int64([[0, 3, -1], [1, 1, 2]]), np.bool_([[1, 1, 1], [0, 1, 1]])
    wanted = np.take_along_axis(X, at[..., None], -1)[..., 0] * keep * (at >= 0)
    for given in (at, at.astype("i1"), np.asfortranarray(at)):
        assert SPEC["pick"](x, kind(given), kind(keep)).tolist() == wanted.tolist()
    assert SPEC["pick"](x[:0], kind(at[:0]), kind(at[:0])).shape == (0, 3)
    for given, message in [
        ((at + 2**32, keep), "'at' is int32, and cannot hold 4294967295"),
        ((at.astype("u8"), keep), "cannot hold 18446744073709551615"),
        ((at, at), "'keep' is uint8, and cannot hold -1"),
        ((at + 0.0, keep), "must hold int32, not float64"),
    ]:
        with pytest.raises(ckgen.Error, match=message):
            SPEC["pick"](x, *map(kind, given))


def test_a_number_that_decides_a_type_is_tested_on_every_route():
    for by in (2**32 + 1, 2.5):
        with torch.device("cpu"), pytest.raises(ckgen.Error, match="cannot hold"):
            SPEC["shifted"](by, out=torch.zeros((), dtype=torch.int64))


def test_subclasses_of_arrays(tmp_path):
    mapped = np.memmap(tmp_path / "x", "f4", "w+", shape=(2, 2))
    assert SPEC["add"](W.reshape(2, 2), np.ma.array(W).reshape(2, 2), out=mapped) is mapped
    SPEC["halve"](mapped)
    assert mapped.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ckgen.Error, match="'b' has a mask"):
        SPEC["add"](W, np.ma.masked_less(W, 2))


def test_views_that_pytorch_resolves_late():
    negated = torch.ones(3, dtype=torch.complex64).mul(1j).conj().imag
    assert SPEC["add"](negated, negated).tolist() == [-2] * 3
    assert SPEC["add"](torch._efficientzerotensor(3), torch.ones(3)).tolist() == [1] * 3


def test_sleef_is_an_option():
    text = "kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = exp(x[i]) }"
    x = np.linspace(-9, 9, 999, dtype="f4")
    named = ckgen.parse(text.replace("exp", "sleef_exp"))["f"](x)
    assert (ckgen.parse(text, math="sleef")["f"](x) == named).all() and (ckgen.parse(text)["f"](x) != named).any()
    for real in (np.float64, torch.float64, np.dtype("f8")):
        assert ckgen.parse("type real = f32 kernel f(out y: real) { y = 1 }", real=real)["f"]().dtype == "f8"
    assert ckgen.parse("kernel f[math](out y: i32) { y = math }", math=7)["f"]() == 7
    with pytest.raises(ckgen.Error, match="'default' or 'sleef'"):
        ckgen.parse(text, math="fast")


def test_a_shipped_spec_needs_no_file():
    np.testing.assert_allclose(ckgen.shipped("rmsnorm.ck")["rmsnorm"](X, W, 0.5), normed(X, W), rtol=1e-5)
    with pytest.raises(ckgen.Error, match="there are .*wkv7.ck"):
        ckgen.shipped("wkv8")


# Results that are given -----------------------------------------------------------------------------------------------


@KINDS
def test_out(kind):
    x = kind(X.copy())
    for y in (kind(np.zeros_like(X)), kind(np.zeros((4, 3, 2), "f4").T)):
        scale = kind(np.zeros((2, 3), "f4"))
        got = SPEC["norm"](x, kind(W), 0.5, out=(y, scale))
        assert got[0] is y and got[1] is scale
        np.testing.assert_allclose(y, normed(X, W), rtol=1e-5)
    assert SPEC["add"](x, x, out=x) is x and x.tolist() == (2 * X).tolist()
    row = kind(W.copy())
    assert SPEC["steps"](row, out=row).tolist() == [1, 1, 1, 1]
    for out, message in [(x[0], "shape"), (kind(X.astype("f8")), "must hold float32"), ((x, x), "`out` has 2")]:
        with pytest.raises((ckgen.Error, TypeError), match=message):
            SPEC["add"](x, x, out=out)
    assert x.tolist() == (2 * X).tolist()


def test_autograd_knows_of_what_a_kernel_writes():
    weight = torch.ones(2, 2, requires_grad=True)
    for write in (SPEC["halve"], lambda x: SPEC["add"](x, x, out=x)):
        loss = (weight * (x := torch.ones(2, 2))).sum()
        write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with pytest.raises(ckgen.Error, match="no gradient with `out`"):
        SPEC["add"](weight, weight, out=torch.ones(2, 2))


# Threads and signals --------------------------------------------------------------------------------------------------


def test_changing_shapes_from_many_threads():
    def add_up(length):
        x = np.arange(length % 23, dtype="f4")
        return SPEC["running"](x).tolist() == x.cumsum().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add_up, range(4000)))


def test_pytorch_s_threads_do_the_work_also_after_a_fork():
    script = """import ckgen, os, torch
        torch.set_num_threads(2)
        x = torch.ones(1 << 22).exp()
        add = ckgen.parse("kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = x[i] + 1 }")["f"]
        before = len(os.listdir("/proc/self/task"))
        assert add(x).equal(x + 1) and len(os.listdir("/proc/self/task")) == before
        if not os.fork():
            os._exit(int(add(x).numpy()[-1] != x.numpy()[-1] + 1))
        assert os.wait()[1] == 0"""
    assert python("        " + script).returncode == 0


ENDLESS = """import ckgen, numpy, os, signal, sys, threading, torch
    kernel = ckgen.parse('''kernel f[N, T](in x: f32[N], out y: f32[N]) {
      carry s[n] = x[n]  scan t < T { s[n] = sin(s[n]) + 1 }  y[n] = s[n]
    }''')["f"]
    x = {"numpy": numpy, "torch": torch}[sys.argv[1]].ones(int(sys.argv[2]), dtype=eval(sys.argv[1]).float32)
    wanted = kernel(x, 10**5).tolist()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for _ in range(2):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            kernel(x, 10**12)
        except KeyboardInterrupt:
            assert kernel(x, 10**5).tolist() == wanted
            print("ended")

    # A handler that raises nothing lets the call go on.
    signal.signal(signal.SIGINT, lambda *_: None)
    (timer := threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT])).start()
    print(kernel(x, 10**7 // len(x) + 10**5).tolist() == wanted)
    timer.join()"""


@pytest.mark.parametrize(("host", "rows"), [("numpy", 1), ("numpy", 512), ("torch", 512)])
def test_ctrl_c_ends_a_call(host, rows):
    done = python("    " + ENDLESS, host, str(rows), capture_output=True, text=True)
    assert done.stdout.split() == ["ended", "ended", "True"], done.stderr


def test_an_error_from_a_signal_s_handler_repeats_nothing():
    def expire(*_):
        raise RuntimeError("too long")

    text = "kernel f[T](inout x: f64) { carry s = 0  scan t < T { s = sin(s) + 1 }  x = x + 1 + 0 * s }"
    kernel, x = ckgen.parse(text)["f"], torch.zeros((), dtype=torch.float64)
    kernel(x, 10**6)
    before = signal.signal(signal.SIGALRM, expire)
    with pytest.raises(RuntimeError, match="too long"):
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        kernel(x, 10**7)
        time.sleep(60)
    signal.signal(signal.SIGALRM, before)
    assert x <= 2


def test_a_slow_first_call_says_so_on_a_terminal(tmp_path):
    (slow := tmp_path / "cc").write_text('#!/bin/sh\nsleep 1.5\nexec cc "$@"\n')
    slow.chmod(0o755)
    script = "import ckgen; ckgen.parse('kernel slow(in x: f32, out y: f32) { y = x }')['slow'](1)"
    environment = os.environ | {"CC": str(slow), "CKGEN_PLUGINS": str(tmp_path), "CKGEN_CACHE": str(tmp_path / "cache")}
    reader, terminal = pty.openpty()
    for _ in range(2):
        assert python(script, env=environment, stderr=terminal).returncode == 0
    assert os.read(reader, 999).count(b"compiling kernel 'slow'") == 1
    assert python(script, env=environment | {"CKGEN_CACHE": str(tmp_path / "other")}, capture_output=True).stderr == b""
    missing = python(script, env=environment | {"CC": "absent"}, capture_output=True)
    assert b"install GCC or Clang" in missing.stderr


# Memory ---------------------------------------------------------------------------------------------------------------


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_spec_that_is_no_longer_used_is_freed():
    def use(factor):
        spec = ckgen.parse(f"kernel f[N](in x: f32[N], out y: f32[N]) {{ y[i] = {factor} * x[i] }}")
        x = torch.ones(2, requires_grad=True)
        assert torch.autograd.grad(spec["f"](x).sum(), x)[0][0] == factor
        return weakref.ref(spec), weakref.ref(spec["f"]), spec["f"].operator

    for factor in range(20):
        use(factor)
    gc.disable()
    try:
        before, kept = resident_bytes(), [use(factor) for factor in range(20, 80)]
    finally:
        gc.enable()
    assert (resident_bytes() - before) / len(kept) < 64 << 10
    assert not any(spec() or kernel() for spec, kernel, _ in kept)
    assert kept[0][2](torch.ones(1)) == 20


def test_a_spec_that_is_opened_at_each_call_stays():
    opened = [weakref.ref(ckgen.parse("kernel again(out y: f32) { y = 1 }")["again"]) for _ in range(3)]
    assert opened[1]() is opened[2]() is not None


def test_calls_leak_no_references():
    x, w = torch.from_numpy(X), torch.from_numpy(W)
    counts = [sys.getrefcount(each) for each in (X, W, x, w, SPEC["norm"])]
    for _ in range(9):
        SPEC["norm"](X, W, 0.5), SPEC["norm"](x, w, 0.5), SPEC["norm"](X.T.copy().T, W, np.float32(1))
        with pytest.raises(ckgen.Error):
            SPEC["norm"](X, X, 0.5)
    assert counts == [sys.getrefcount(each) for each in (X, W, x, w, SPEC["norm"])]
