"""The Python package. tests/test_hosts.py runs these in the environment that has PyTorch."""

import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ckgen
import numpy as np
import pytest
import torch

TEXT = """type real = f32
kernel scale[N, D](in x: real[N, D] strided, in self: real[D], in by: real, out y: real[N, D]) {
  y[n, d] = tanh(x[n, d] * self[d]) * by
}
kernel smooth[T, D](out y: real[T, D], in x, rate: real[T, D], out last: real[D], out best: i32[D]) {
  carry s[d < D] = 0
  scan t < T { s[d] = s[d] * sigmoid(rate[t, d]) + x[t, d]  y[t, d] = s[d] }
  best[d] = argmax(t: x[t, d])
  last[d] = s[d]
}
kernel pad[N, EXTRA](in x: real[N], in shift: i32, out y: real[N + EXTRA]) { y[i] = x[i - shift] ?? 0 }
kernel square(in x: real, inout y: real) { y = y * x }
kernel count[N, BINS](in values: i64[N], inout bins: i32[BINS]) { bins[values[i]] += 1 }
"""
SPEC, WIDE = ckgen.parse(TEXT), ckgen.parse(TEXT, real="f64")


def sample(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


CALLS = {
    "scale": lambda: sample((3, 5), (5,), ()),
    "smooth": lambda: sample((11, 3), (11, 3)),
    "pad": lambda: [*sample((4,)), torch.tensor(1, dtype=torch.int32), 2],
}


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck_and_opcheck(name):
    assert torch.autograd.gradcheck(WIDE[name], CALLS[name]())
    torch.library.opcheck(WIDE[name].operator, tuple(CALLS[name]()))


def test_an_inout_is_updated_in_place():
    for values, bins in [(np.array([2, 0, 2]), np.ones(3, np.int32)), (torch.tensor([2, 0, 2]), torch.ones(3).int())]:
        assert SPEC["count"](values, bins) is None and bins.tolist() == [2, 1, 3]
    torch.library.opcheck(SPEC["count"].operator, (values, bins))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types(dtype):
    x, w = torch.randn(3, 40).to(dtype), torch.randn(40).to(dtype).requires_grad_()
    y = ckgen.parse(TEXT, real="f16" if dtype == torch.float16 else "bf16")["scale"](x, w, 2)
    torch.testing.assert_close(y, (2 * torch.tanh(x.float() * w.float())).to(dtype))
    assert torch.autograd.grad(y.sum(), w)[0].dtype == dtype


def test_nothing_is_copied():
    x, w = torch.randn(8, 100)[:, 10:30], torch.randn(20)
    with torch.profiler.profile() as profile:
        y = SPEC["scale"](x, w, torch.ones(()))
    assert not {"aten::copy_", "aten::clone"} & {event.name for event in profile.events()}
    torch.testing.assert_close(y, torch.tanh(x * w))


def test_compiled_whole_with_changing_sizes():
    kernel = ckgen.parse(TEXT + "# never called yet", real="f64")["scale"]
    compiled = torch.compile(lambda x, w: kernel(x, w, 3.0).sum(), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 7):
        x, w = sample((rows, 5), (5,))
        got, wanted = (torch.autograd.grad(each, (x, w)) for each in (compiled(x, w), 3 * torch.tanh(x * w).sum()))
        torch.testing.assert_close(got, wanted)


def test_arrays_of_any_layout():
    x, w = np.arange(24, dtype="f4").reshape(4, 6) / 9, np.linspace(-1, 1, 6, dtype="f4")
    x.flags.writeable = False
    unaligned = np.frombuffer(b" " + x.tobytes(), "f4", offset=1).reshape(4, 6)
    for each in (x, x[::2], x[::-1], x[:, ::-1], np.asfortranarray(x), x.astype(">f4"), x[:0], unaligned):
        np.testing.assert_allclose(SPEC["scale"](each, by=np.int64(2), self=w), 2 * np.tanh(each * w), rtol=1e-5)
    assert SPEC["pad"](w[:1], 1, EXTRA=2).tolist() == [0, -1, 0]
    assert SPEC["pad"].gradient("x")(w[:1], 1, w[:3], EXTRA=2).tolist() == [w[1]]


def test_first_calls_from_many_threads():
    def train(number):
        x = torch.ones(3, requires_grad=True)
        ckgen.parse(TEXT + f"# {number // 4}")["pad"](x, 1, 0).sum().backward()
        return x.grad.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, range(24))) == [[1, 1, 0]] * 24


def test_autocast_and_meta():
    x = torch.randn(2, 3)
    with torch.autocast("cpu"):
        torch.testing.assert_close(SPEC["pad"]((x @ x.T)[0], 0, 0), (x @ x.T)[0].float())
    assert SPEC["scale"](x.to("meta"), x[0].to("meta"), 2).is_meta
    with pytest.raises(ckgen.Error, match="on cpu and meta"):
        SPEC["scale"](x, x[0].to("meta"), 2)


def test_kernels_survive_copying():
    assert copy.deepcopy(SPEC["pad"]) is pickle.loads(pickle.dumps(SPEC["pad"])) is SPEC["pad"]


ROW = np.ones(2, "f4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ckgen.parse("kernel f(out y: f32) { y = z }"), "<text>:1:28: error"),
        (lambda: ckgen.parse(TEXT, rael="f64"), "no type or size 'rael'"),
        (lambda: SPEC["absent"], "it has scale, smooth"),
        (lambda: SPEC["pad"](ROW, 1), "takes x, shift, EXTRA"),
        (lambda: SPEC["pad"](ROW, 1.5, 1), "cannot hold 1.5"),
        (lambda: SPEC["pad"](ROW, 2**40, 1), "cannot hold"),
        (lambda: SPEC["pad"](ROW, 1, -2), "negative"),
        (lambda: WIDE["pad"](ROW, 1, 1), "must hold float64, not float32"),
        (lambda: SPEC["scale"](ROW, ROW, 1), "'x' must have rank 2, not 1"),
        (lambda: SPEC["scale"](torch.ones(2, 3), torch.ones(2), 1), "it must be D = 3"),
        (lambda: SPEC["scale"](torch.ones(2, 2), ROW, 1), "must be a tensor"),
        (lambda: SPEC["square"](torch.ones(()), 2.0), "'y' must be a tensor"),
        (lambda: WIDE["square"](2.0, sample(())[0] * 1), "no gradient"),
        (lambda: SPEC["count"](np.array([0]), [0]), "writable"),
        (lambda: SPEC["count"](np.array([0]), np.ones(4, "i4")[::2]), "contiguous"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ckgen.Error, TypeError), match=message):
        call()


def test_an_inout_gets_no_gradient_however_it_is_reached():
    class Model(torch.nn.Module):
        def forward(self, x):
            y = x + 1
            SPEC["square"].operator(x, y)
            return y

    exported = torch.export.export(Model(), (torch.ones(()),))
    compiled = torch.compile(Model(), backend="aot_eager")
    for function in (Model(), exported.module(), exported.run_decompositions().module(), compiled):
        assert function(torch.tensor(3.0)) == 12
        with pytest.raises(Exception, match="no gradient"):
            function(torch.ones((), requires_grad=True))
        # PyTorch itself refuses to transform a decomposed model.
        with pytest.raises(Exception, match="no gradient|TransformType"):
            torch.func.grad(function)(torch.ones(()))
        with pytest.raises(Exception, match="no forward-mode derivative|TransformType"):
            torch.func.jvp(function, (torch.ones(()),), (torch.ones(()),))


def test_an_ignored_output_changes_no_gradient():
    text = """kernel f[N](in x, w: f32[N], out y: f32[N], out length: f32) {
      y[i] = w[i] * x[i]  length = sqrt(sum(i: x[i] * x[i] * w[i]))
    }"""
    x, w = torch.zeros(3, requires_grad=True), torch.full((3,), 2.0, requires_grad=True)
    (d_x,) = torch.autograd.grad(ckgen.parse(text)["f"](x, w)[0].sum(), x)
    assert d_x.tolist() == [2, 2, 2]


def test_an_odd_kernel_leaves_its_spec_usable():
    names = [f"x{at}" for at in range(70)]
    spec = ckgen.parse(f"""kernel iota[N](out y: f32[N]) {{ y[i] = i }}
      kernel wide(in {", ".join(names)}: f32, out y: f32) {{ y = {" + ".join(names)} }}""")
    assert spec["iota"](N=3).tolist() == spec["iota"].operator(3).tolist() == [0, 1, 2]
    assert spec["wide"](*range(70)) == sum(range(70))


@pytest.mark.parametrize(("item", "largest", "too_large"), [("f16", 65519, 65520), ("f32", 3.4e38, 1e39)])
def test_a_number_that_would_become_infinite_is_refused(item, largest, too_large):
    kernel = ckgen.parse(f"kernel f[N](in x: f32[N], in by: {item}, out y: f32[N]) {{ y[i] = x[i] * by }}")["f"]
    for x in (np.ones(1, "f4"), torch.ones(1)):
        assert np.isfinite(float(kernel(x, largest)[0])) and kernel(x, -np.inf)[0] == -np.inf
        with pytest.raises(ckgen.Error, match="cannot hold"):
            kernel(x, -too_large)


def test_pickles_of_earlier_versions_still_fit():
    pickled = b"\x80\x03cckgen\n_open\nC*kernel f(in x: f32, out y: f32) { y = -x }X\x06\x00\x00\x00<text>)\x87R."
    assert pickle.loads(pickled)["f"](2) == -2


# Types and records ----------------------------------------------------------------------------------------------------

INTEGERS = ckgen.parse("""kernel f[N](in a: i16[N], in b: u16[N], in c: u32[N], in keep: bool[N], in flip: bool,
    in by: u32, out p: i16[N], out q: u16[N], out r: u32[N], out s: bool[N]) {
  p[n] = a[n] + b[n]  q[n] = b[n] ^ 1  r[n] = c[n] + by  s[n] = keep[n] != flip
}""")["f"]
KINDS = pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])


@KINDS
def test_short_unsigned_and_bool(kind):
    inputs = [kind(each) for each in (np.int16([-9, 9]), np.uint16([2, 65535]), np.uint32([0, 9]), np.bool_([1, 0]))]
    for flip in (True, np.True_, 1):
        got = INTEGERS(*inputs, flip, 2**32 - 2)
        assert [each.dtype for each in got] == [each.dtype for each in inputs]
        assert [each.tolist() for each in got] == [[-7, 32767], [3, 65534], [2**32 - 2, 2**32 - 1], [False, True]]
    for flip, by in [(2, 0), (0.5, 0), (True, -1), (True, 2**32)]:
        with pytest.raises(ckgen.Error, match="cannot hold"):
            INTEGERS(*inputs, flip, by)


BLOCKS = ckgen.parse("""record block { d: f16, qs: i8[4] }
kernel quantize[N](in x: f64[N, 4], out y: block[N]) { y[n].d = 0.5  y[n].qs[i] = int(2 * x[n, i]) }
kernel dot[N](in w: block[N] strided, in x: f64[4 * N], out y: f64) {
  y = sum(n, i < 4: w[n].d * w[n].qs[i] * x[4 * n + i])
}
kernel project[M, N, K](in w: f64[N, K] packed, in x: f64[M, K], out y: f64[M, N]) {
  y[m, n] = sum(k: w[n, k] * x[m, k])
}
kernel layer[M, N, B](in x: f64[M, 4 * B], in w: block[B] packed, in v: f64[N + 1, 4 * B] packed, out y: f64[M, N]) {
  let scaled[m, k] = w[k // 4].d * w[k // 4].qs[k % 4] * x[m, k]
  let z = project(v, scaled)
  y[m, n] = tanh(z[m, n + 1])
  y[m, n] += z[m, n]
}
kernel scatter[N, E](in id: i32[N], in x: f64[N], in keep: bool[N], out y: f64[E], out any: bool) {
  y[e] = 0
  y[id[n]] += keep[n] * x[n] * x[n]
  any = max(n: x[n]) > 0
}""")
HALVES = np.arange(-6, 6).reshape(3, 4) / 2


@KINDS
def test_records_are_bytes(kind):
    w = BLOCKS["quantize"](kind(HALVES))
    fields = np.asarray(w).view(BLOCKS["quantize"].parameters[1].record)[..., 0]
    assert w.shape == (3, 6) and (fields["d"][:, None] * fields["qs"] == HALVES).all()
    assert BLOCKS["dot"](w[::2], kind(np.arange(8.0))) == HALVES[::2].ravel() @ np.arange(8)
    for wrong, message in [
        (w[:, 0], "6 bytes of a record"),
        (w[:, :5], "is 5, but it must be 6, the bytes of a record"),
    ]:
        with pytest.raises(ckgen.Error, match=message):
            BLOCKS["dot"](wrong, kind(np.ones(12)))


def test_gradients_pass_records_and_several_stores():
    w, (x,) = BLOCKS["quantize"](torch.from_numpy(HALVES)), sample((12,))
    assert torch.autograd.grad(BLOCKS["dot"](w, x), x)[0].tolist() == HALVES.ravel().tolist()
    assert not BLOCKS["quantize"](x.view(3, 4)).requires_grad
    ids, keep = torch.arange(12, dtype=torch.int32) % 3, torch.arange(12) != 4
    assert torch.autograd.gradcheck(lambda x: BLOCKS["scatter"](ids, x, keep, E=4)[0], x)


# Packed inputs --------------------------------------------------------------------------------------------------------


@KINDS
def test_a_packed_input(kind):
    project, x = BLOCKS["project"], kind(HALVES[:2])
    w = project.pack(w=kind(np.asfortranarray(HALVES)))
    for each in (w, pickle.loads(pickle.dumps(w)), ckgen.Packed(w.data, (3, 4))):
        assert project(each, x).tolist() == (HALVES[:2] @ HALVES.T).tolist()
    assert project(project.pack(w=kind(HALVES[:0])), x).shape == (2, 0)
    assert project.gradient("w")(w, x, kind(np.eye(2, 3))).tolist() == [*HALVES[:2].tolist(), [0] * 4]
    for call, message in [
        (lambda: project(kind(HALVES), x), r"pass what kernel.pack\(w=...\) gives"),
        (lambda: project(w, w), "'x' is not `packed`"),
        (lambda: project(project.pack(w=kind(HALVES.T)), x), "'x' is 4, but it must be K = 3, as in 'w'"),
        (lambda: project(ckgen.Packed(w.data, (2, 4)), x), "packed with N = 3, but that is 2"),
        (lambda: project(ckgen.Packed(w.data, (12,)), x), "packed from rank 2, not 1"),
        (lambda: project(ckgen.Packed(w.data[:-8], w.shape), x), "has 224 bytes, not 216"),
        (lambda: project(ckgen.Packed(w.data * 0, w.shape), x), "must first be packed"),
        (lambda: project.pack(w=kind(ROW)), "must hold float64"),
        (lambda: project.pack(x=x), "packs w, but got x"),
        (lambda: project.pack(w=sample((3, 4))[0]), "detach it"),
        (lambda: project.pack(w=torch.ones(3, 4, device="meta")), "must be on the CPU"),
    ]:
        with pytest.raises((ckgen.Error, TypeError), match=message):
            call()


def test_a_layer_of_packed_inputs_trains_compiled_and_exported():
    layer, halves, (x, v) = BLOCKS["layer"], torch.from_numpy(HALVES), sample((2, 12), (5, 12))
    packed = layer.pack(w=BLOCKS["quantize"](halves), v=v.detach())

    class Model(torch.nn.Module):
        def forward(self, x):
            return layer(x, *packed)

    compiled = torch.compile(Model(), fullgraph=True, dynamic=True, backend="aot_eager")
    exported = torch.export.export(Model(), (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}]).module()
    for function in (Model(), compiled, exported):
        (x,) = sample((3, 12))
        z = (x * halves.ravel()) @ v.detach().T
        got, wanted = function(x), z[:, 1:].tanh() + z[:, :-1]
        torch.testing.assert_close(got, wanted)
        torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (got, wanted)))


# Sizes that are solved ------------------------------------------------------------------------------------------------

SOLVED = ckgen.parse("""const STEP = 2
fn twice(n) = 2 * n
kernel convolve[N, K](in x: f64[N + K - 1], in w: f64[K], out y: f64[N]) { y[i] = sum(k: x[i + k] * w[k]) }
kernel pairs[lambda](in x: f64[STEP * lambda], out y: f64[max(lambda - 1, 0)]) { y[i] = x[2 * i] ?? 0 }
kernel evens[N](in x: f64[twice(N)], out y: f64[N]) { y[i] = x[2 * i] }
kernel halves[N](in x: f64[N // 2], out y: f64[N]) { y[i] = x[i // 2] ?? 0 }""")


@KINDS
def test_sizes_are_solved_or_given(kind):
    convolve, x = SOLVED["convolve"], kind(np.arange(5.0))
    for got in (convolve(x, x[1:3]), convolve(x, x[1:3], 4), convolve(x, x[1:3], N=4)):
        assert got.tolist() == [2, 5, 8, 11]
    assert SOLVED["halves"](x[:2], N=5).tolist() == [0, 0, 1, 1, 0]
    for call, message in [
        (lambda: convolve(x, x[1:3], N=3), r"is 5, but it must be N \+ K - 1 = 4"),
        (lambda: convolve(x[:1], x), "the shapes give N = -3"),
        (lambda: convolve(x, x, N=-2), "negative"),
        (lambda: SOLVED["evens"](x), r"is 5, but it must be twice\(N\) = 4"),
        (lambda: SOLVED["halves"](x), "do not give the size 'N', so it must be given"),
    ]:
        with pytest.raises(ckgen.Error, match=message):
            call()


def test_solved_sizes_stay_symbolic():
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return SOLVED["pairs"](SOLVED["convolve"](x, w)) * 2

    graphs = []

    def count(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    compiled, saved = torch.compile(Model(), fullgraph=True, dynamic=True, backend=count), io.BytesIO()
    any_length = {0: torch.export.Dim.DYNAMIC}
    torch.export.save(torch.export.export(Model(), tuple(sample(12, 3)), dynamic_shapes=[any_length] * 2), saved)
    exported = torch.export.load(saved).module()
    for lengths in [(12, 3), (19, 4)]:
        for function in (compiled, exported):
            x, w = sample(*lengths)
            got, wanted = function(x, w), 2 * (x.unfold(0, len(w), 1) @ w)[:-2:2]
            torch.testing.assert_close(got, wanted)
            torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (x, w)) for each in (got, wanted)))
    assert len(graphs) == 1


# Imports --------------------------------------------------------------------------------------------------------------

IMPORTER = 'import "factor.ck"\nkernel f[N](in x: f32[N], out y: f32[N]) { y = f_backward(x) }'
FACTOR = "kernel f_backward[N](in x: f32[N], out y: f32[N]) {{ y[i] = {} * x[i] }}"  # as a gradient would be named


def slope_of(kernel):
    x = torch.ones(1, requires_grad=True)
    return torch.autograd.grad(kernel(x), x)[0].item()


def test_an_edited_import_gives_a_new_kernel_and_a_pickle_needs_no_file(tmp_path):
    (tmp_path / "main.ck").write_text(IMPORTER)
    kernels = []
    for factor in (2, 3, 2):
        (tmp_path / "factor.ck").write_text(FACTOR.format(factor))
        kernels.append(ckgen.load(tmp_path / "main.ck")["f"])
    for path in tmp_path.glob("*.ck"):
        path.unlink()
    assert kernels[0] is kernels[2] is copy.deepcopy(kernels[0])
    assert kernels[0].operator is not kernels[1].operator
    assert [slope_of(each) for each in kernels] == [2, 3, 2]
    script = "import numpy, pickle, sys; print(pickle.load(sys.stdin.buffer)(numpy.ones(1, 'f4')))"
    assert subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(kernels[1])).strip() == b"[3.]"


def test_where_imports_are_looked_for(tmp_path, monkeypatch):
    for factor, folder in [(2, tmp_path), (3, tmp_path / "first"), (4, tmp_path / "second")]:
        folder.mkdir(exist_ok=True)
        (folder / "factor.ck").write_text(FACTOR.format(factor))
    (tmp_path / "main.ck").write_text(IMPORTER)
    monkeypatch.chdir(tmp_path)
    assert ckgen.load("main.ck", include=["first"])["f"](ROW)[0] == 2
    assert ckgen.parse(IMPORTER, include=["absent", tmp_path / "first", "second"])["f"](ROW)[0] == 3
    assert ckgen.parse(IMPORTER, include=["second"], N=2)["f"](ROW)[0] == 4
    shipped = 'import "transformer.ck"\nkernel f[N](in x: f32[1, N], out y: f32[1, N]) { y = softmax(x) }'
    assert ckgen.parse(shipped)["f"](ROW[None]).tolist() == [[0.5, 0.5]]
    assert ckgen.parse("kernel f[include](out y: i32) { y = include }", include=7)["f"]() == 7
    for call, message in [
        (lambda: ckgen.parse(IMPORTER), "no folder is named"),
        (lambda: ckgen.parse(IMPORTER, include="first"), "give a list"),
        (lambda: ckgen.parse(IMPORTER.replace("factor", "../factor"), include=["first"]), "outside the folders"),
    ]:
        with pytest.raises(ckgen.Error, match=message):
            call()
