"""`ckgen run`: arguments, sizes, .npy files against NumPy, and the C compiler."""

import io
import os
import platform
import signal
import struct

import numpy as np
import pytest

# `keep` with at=-1 stores nothing, so its result is whatever the command line read.
SPEC = """
type item = f32
kernel keep[A, B, C](in at: i32, inout x: item[A, B, C]) { x[at, b, c] = 0 }
kernel echo(in value: item, out result: item) { result = value }
kernel scale[N, D](in x: f32[N, D] strided, in weight: f32[D], in factor: f32, out y: f32[N, D] strided) {
  y[n, d] = x[n, d] * weight[d] * factor
}
kernel half[K](in past: f32[K // 2], out y: f32[K]) { y[k] = past[k] ?? 0 }
kernel tail[K](in past: f32[K - 1], out y: f32[K - 1]) { y[k] = past[k] }
kernel main[int64_t](in float: f32[int64_t], in for: i64, inout static: i64, out new: f32[int64_t]) {
  static = static + for
  new[i] = float[i]
}
"""
NUMPY_TYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "i8": "i1", "u8": "u1", "i32": "i4", "i64": "i8"}
X = np.arange(57, dtype=np.float32).reshape(3, 19)
SCALE = {"x": X, "weight": X[1], "factor": 0.5}


@pytest.fixture(autouse=True)
def _spec(ckgen):
    ckgen.write("cli.ck", SPEC)


def refusal(ckgen, kernel, values, *options, **settings):
    """The message of a run that must fail and write nothing."""
    done = ckgen("run", "cli.ck", "-k", kernel, *options, *ckgen.assignments(values), "-o", "out", status=1, **settings)
    assert done.stderr.startswith("ckgen: error: ")
    assert not (ckgen.folder / "out").exists()
    return done.stderr


def keep(ckgen, item, x, **settings):
    return ckgen.run("cli.ck", {"at": -1, "x": x}, "-k", "keep", "-t", "ref", f"-Ditem={item}", **settings)["x"]


def echo(ckgen, item, value, target="ref"):
    return ckgen.run("cli.ck", {"value": value}, "-k", "echo", "-t", target, f"-Ditem={item}")["result"]


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def cube(values, dtype):
    return np.array(values, dtype).reshape(1, 1, -1)


# Arguments and sizes


@pytest.mark.parametrize("options", [[], ["-t", "ref"], ["-t", "c"], ["-D", "D=19", "N=3"]])
def test_a_kernel_runs(ckgen, options):
    results = ckgen.run("cli.ck", SCALE, "-k", "scale", *options)
    assert list(results) == ["y"]
    np.testing.assert_array_equal(results["y"], X * X[1] * 0.5)


def test_names_that_c_reserves_and_scalars_by_pointer(ckgen):
    results = ckgen.run("cli.ck", {"float": X[0], "for": 2**53 + 1, "static": 2}, "-k", "main", "-t", "c")
    assert results["static"].shape == ()
    assert int(results["static"]) == 2**53 + 3
    np.testing.assert_array_equal(results["new"], X[0])


def test_k_is_needed_only_among_several_kernels(ckgen):
    assert "-k: keep, echo, scale" in ckgen("run", "cli.ck", "-o", "out", status=2).stderr
    ckgen.write("one.ck", "kernel echo(in value: f32, out result: f32) { result = value }")
    assert ckgen.run("one.ck", {"value": 3}, "-t", "ref") == {"result": 3}


def test_a_size_that_is_never_bare_is_solved_or_given(ckgen):
    np.testing.assert_array_equal(ckgen.run("cli.ck", {"past": X[0]}, "-k", "tail", "-t", "ref")["y"], X[0])
    assert "give it as K=" in refusal(ckgen, "half", {"past": X[0]})
    assert "f32[K - 1], which is [4]" in refusal(ckgen, "tail", {"past": X[0], "K": 5})
    assert "K" in refusal(ckgen, "tail", {"past": X[0], "K": 0})
    np.testing.assert_array_equal(ckgen.run("cli.ck", {"past": X[0], "K": 20}, "-k", "tail", "-t", "ref")["y"], X[0])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"weight": X[0, :4]}, [], "size 'D' is 19 from axis 1 of 'x' (x.npy), but 4 from axis 0 of 'weight'"),
        ({"N": 4}, [], "size 'N' is 4 from the argument N=4, but 3 from axis 0 of 'x'"),
        ({}, ["-DD=8"], "size 'D' is 8 from -D D=8, but 19 from axis 1 of 'x'"),
        ({"N": -3}, [], "size 'N' must be an integer"),
        ({"N": "3.0"}, [], "size 'N' must be an integer"),
        ({"N": 2**63}, [], "size 'N' must be an integer"),
        ({"weight": None, "factor": None}, [], "needs a value for 'weight' (f32[D]), 'factor' (f32)"),
        ({"wieght": X[0]}, [], "did you mean 'weight'"),
        ({"y": X}, [], "'y' is an output"),
        ({"x": X[0]}, [], "'x' is f32[N, D], of rank 2, but 'x.npy' has shape [19], of rank 1"),
        ({"factor": X[0, :1]}, [], "'factor' is f32, of rank 0"),
        ({"x": 1.5}, [], "takes a .npy file, not the number 1.5"),
        ({"x": "absent.npy"}, [], "cannot read 'absent.npy'"),
        ({"factor": "1,5"}, [], "1,5"),
    ],
)
def test_wrong_arguments(ckgen, changes, options, message):
    values = {name: value for name, value in (SCALE | changes).items() if value is not None}
    assert message in refusal(ckgen, "scale", values, *options)


@pytest.mark.parametrize(
    ("item", "text", "want"),
    [
        ("f64", "1e-6", 1e-6),
        ("f64", "0x1.8p1", 3),
        ("f32", "-inf", -np.inf),
        ("f32", "nan", np.nan),
        ("f32", "0.1", np.float32(0.1)),
        # Each lies just past a tie, onto which a double would round it.
        ("f32", "0x1.00000100000000001p0", 1 + 2**-23),
        ("f16", "-0x1.00200000000000001p0", -1 - 2**-10),
        ("bf16", "0x1.01000000000000001p0", 1 + 2**-7),
        ("i64", "9223372036854775807", 2**63 - 1),
        ("i64", "-0x8000000000000000", -(2**63)),
        ("i32", "010", 10),
        ("i8", "-128", -128),
        ("u8", "+255", 255),
    ],
)
def test_numbers(ckgen, item, text, want):
    np.testing.assert_equal(echo(ckgen, item, text).item(), want)


@pytest.mark.parametrize("item", [*NUMPY_TYPES, "bf16"])
def test_a_scalar_of_each_type_is_passed_by_value(ckgen, item):
    result = echo(ckgen, item, np.array(100), target="c")
    assert (result.shape, result.dtype, result.item()) == ((), NUMPY_TYPES.get(item, "f4"), 100)


@pytest.mark.parametrize(
    ("item", "text"),
    [("i8", "128"), ("i8", "-129"), ("u8", "-1"), ("i64", str(2**63)), ("i64", str(2**70)), ("i32", "1.5")]
    + [("f16", "70000"), ("bf16", "-3.4e38"), ("f32", "1e39"), ("f32", "1e999"), ("f64", "-1e999")],
)
def test_numbers_that_do_not_fit(ckgen, item, text):
    message = refusal(ckgen, "echo", {"value": text}, f"-Ditem={item}")
    assert f"'value' is {item}" in message
    assert text in message


# .npy files


@pytest.mark.parametrize("item", NUMPY_TYPES)
@pytest.mark.parametrize(
    ("byte_order", "order", "version"), [("<", "C", 1), (">", "C", 2), ("<", "F", 3), (">", "F", 1)]
)
def test_every_bit_survives(ckgen, item, byte_order, order, version):
    dtype = np.dtype(NUMPY_TYPES[item])
    x = np.frombuffer(np.random.default_rng(1).bytes(3 * 37 * 101 * dtype.itemsize), dtype).reshape(3, 37, 101)
    stored = np.array(x.view(f"u{dtype.itemsize}"), f"{byte_order}u{dtype.itemsize}", order=order)
    with open(ckgen.folder / "given.npy", "wb") as file:
        np.lib.format.write_array(file, stored.view(dtype.newbyteorder(byte_order)), (version, 0))
    keep(ckgen, item, "given.npy")
    assert saved(np.load(ckgen.folder / "results/x.npy")) == saved(x)


def test_every_bf16_survives_as_float32(ckgen):
    x = cube(np.arange(1 << 16) << 16, np.uint32).view(np.float32)
    assert keep(ckgen, "bf16", x).tobytes() == x.tobytes()


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_tensors(ckgen, shape):
    assert keep(ckgen, "f32", np.zeros(shape, np.float64)).shape == shape


@pytest.mark.parametrize(
    ("item", "dtype", "values", "want"),
    [
        ("f32", "f8", [0.1, np.inf, -0.0], [np.float32(0.1), np.inf, -0.0]),
        ("f16", "f4", [65519, -np.inf], [65504, -np.inf]),
        ("f64", "f2", [0.5, np.nan], [0.5, np.nan]),
        ("f16", "f8", [1 + 2**-11 + 2**-40], [1 + 2**-10]),
        ("bf16", "f4", [1 + 2**-8, 1 + 2**-8 + 2**-23], [1, 1 + 2**-7]),
        ("f32", "i8", [-(2**60) - 2**36 - 1, -(2**63)], [-(2.0**60) - 2.0**37, -(2.0**63)]),
        ("f64", "u8", [2**64 - 1], [2.0**64]),
        ("f32", "?", [True, False], [1, 0]),
        ("i32", "i8", [-(2**31), 2**31 - 1], [-(2**31), 2**31 - 1]),
        ("i64", ">i2", [-32768, -1, 32767], [-32768, -1, 32767]),
        ("i8", "u4", [127], [127]),
        ("u8", "?", [True, False], [1, 0]),
    ],
)
def test_other_dtypes_convert_with_one_rounding(ckgen, item, dtype, values, want):
    np.testing.assert_equal(keep(ckgen, item, cube(values, dtype)).ravel().tolist(), want)


@pytest.mark.parametrize(
    ("item", "x", "message"),
    [
        ("i32", cube([0, 2**31], "i8"), "cannot hold 2147483648, the value of x[0, 0, 1]"),
        ("f16", cube([0, 70000], "f4"), "cannot hold 70000, the value of x[0, 0, 1]"),
        ("f16", cube([-65520], "i4"), "cannot hold -65520"),
        ("f32", cube([1e300], "f8"), "cannot hold 1e+300"),
        ("bf16", cube([3.4e38], "f4"), "cannot hold 3.39999995e+38"),
        ("u8", cube([-1], "i1"), "cannot hold -1"),
        ("i64", cube([2**63], "u8"), "cannot hold 9223372036854775808"),
        ("i32", cube([1], "f4"), "takes integers, but 'x.npy' holds float32"),
        ("f32", cube([1], "c8"), "dtype '<c8'"),
        ("f32", cube([None], "O"), "dtype '|O'"),
        ("f32", cube([(1, 2)], "f4,f4"), "records"),
    ],
)
def test_data_that_does_not_convert(ckgen, item, x, message):
    assert message in refusal(ckgen, "keep", {"at": -1, "x": x}, f"-Ditem={item}")


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", bytes(8))


def test_a_header_in_another_style(ckgen):
    header = '{"shape":(1L,1L,2L,),\n"fortran_order":False,"descr":"<f4"}'
    (ckgen.folder / "given.npy").write_bytes(with_header(header, struct.pack("<2f", 1, 2)))
    assert keep(ckgen, "f32", "given.npy").tolist() == [[[1, 2]]]


BAD_FILES = {
    "text": (b"1, 2, 3, 4, 5, 6", "not a .npy file"),
    "zip": (b"PK\x03\x04" + bytes(20), ".npz"),
    "version": (b"\x93NUMPY\x04\x00" + bytes(20), "version 4"),
    "long header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "too long"),
    "missing key": (with_header("{'descr': '<f4', 'shape': (1, 1, 1)}", bytes(4)), "malformed"),
    "open string": (with_header("{'descr"), "malformed"),
    "negative": (with_shape("(1, -1, 1)"), "malformed"),
    "rank": (with_shape((1,) * 65), "malformed"),
    "huge": (with_shape((1, 1, 2**50)), "truncated"),
    "product": (with_shape((2**32, 2**32, 1)), "overflows"),
    "dimension": (with_shape((1, 1, 2**64)), "overflows"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files(ckgen, name):
    data, message = BAD_FILES[name]
    (ckgen.folder / "given.npy").write_bytes(data)
    assert message in refusal(ckgen, "keep", {"at": -1, "x": "given.npy"})


def test_a_file_cut_anywhere_is_refused(ckgen):
    data = saved(cube([1, 2], "f4"))
    for length in [*range(12), 64, 127, *range(128, len(data))]:
        (ckgen.folder / "given.npy").write_bytes(data[:length])
        assert "'given.npy' is " in refusal(ckgen, "keep", {"at": -1, "x": "given.npy"})


def test_a_file_may_be_a_pipe(ckgen):
    def piped(data):
        reader, writer = os.pipe()
        os.write(writer, data)
        os.close(writer)
        return os.fdopen(reader, "rb")

    with piped(saved(cube([1, 2], "f4"))) as pipe:
        assert keep(ckgen, "f32", "/dev/stdin", stdin=pipe).tolist() == [[[1, 2]]]
    with piped(with_shape((1, 1, 2**40))) as pipe:
        assert "truncated" in refusal(ckgen, "keep", {"at": -1, "x": "/dev/stdin"}, stdin=pipe)


@pytest.mark.parametrize("path", ["out/x.npy", "./out/../out/x.npy", "link.npy"])
def test_an_input_is_never_replaced(ckgen, path):
    words = ["run", "cli.ck", "-k", "keep", "-t", "ref", "at=0", "-o", "out"]
    ckgen(*words, *ckgen.assignments({"x": cube([1, 2], "f4")}))
    (ckgen.folder / "link.npy").symlink_to("out/x.npy")
    before = (ckgen.folder / path).read_bytes()
    assert "would overwrite the input 'x'" in ckgen(*words, f"x={path}", status=1).stderr
    assert (ckgen.folder / "out/x.npy").read_bytes() == before


def test_only_earlier_results_are_replaced(ckgen):
    words, result = ["run", "cli.ck", "-k", "echo", "-t", "ref", "-o", "."], ckgen.folder / "result.npy"
    for value in (1, 2):
        ckgen(*words, f"value={value}")
        assert np.load(result) == value
    np.save(result, np.float32(7))
    assert "was not written by ckgen run" in ckgen(*words, "value=3", status=1).stderr
    assert np.load(result) == 7


# The C compiler


@pytest.fixture
def scratch(ckgen):
    """A TMPDIR whose name a shell would misread, and which must be empty again after the test."""
    folder = ckgen.folder / "tmp $(x) 'y"
    folder.mkdir()
    yield folder
    assert list(folder.iterdir()) == []


def test_cc_may_have_several_words(ckgen, scratch):
    environment = {"CC": " cc  -Wall -Wextra -Werror -save-temps=obj", "TMPDIR": scratch}
    assert ckgen.run("cli.ck", {"value": 3}, "-k", "echo", "-t", "c", env=environment) == {"result": 3}


def test_a_missing_or_failing_compiler(ckgen, scratch):
    ckgen.write("cc.sh", "echo no luck >&2; exit 3")
    for compiler, message in [
        ("./absent", "cannot run the C compiler './absent'"),
        ("sh cc.sh", "(status 3)\nno luck"),
    ]:
        assert message in refusal(ckgen, "scale", SCALE, env={"CC": compiler, "TMPDIR": scratch})
    assert "temporary folder in 'absent'" in refusal(ckgen, "scale", SCALE, env={"TMPDIR": "absent"})


def test_the_interpreter_needs_no_compiler(ckgen):
    assert ckgen.run("cli.ck", {"value": 3}, "-k", "echo", "-t", "ref", env={"CC": "./absent"}) == {"result": 3}


def test_an_interrupt_leaves_no_temporary_folder(ckgen, scratch):
    ckgen.write("cc.sh", "kill -TERM $PPID")
    environment = {"CC": "sh cc.sh", "TMPDIR": scratch}
    assert ckgen.run("cli.ck", {"value": 3}, "-k", "echo", env=environment, status=-signal.SIGTERM) == {}


def test_missing_sleef_is_named(ckgen):
    ckgen.write("cli.ck", "kernel power(in x: f32, out y: f32) { numerics strict  y = sleef_exp(x) }")
    ckgen.write("cc.sh", 'for word; do [ "$word" != -lsleef ] || echo "ld: cannot find -lsleef" >&2; done; exit 1')
    assert "cannot link SLEEF" in refusal(ckgen, "power", {"x": 1}, env={"CC": "sh cc.sh"})


def test_the_target_follows_the_cpu(ckgen, tool):
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 ckgen")
    if b"__asan_init" in ckgen.path.read_bytes():
        # qemu cannot hold a sanitizer's shadow memory, so only the real CPU can be tried.
        with open("/proc/cpuinfo") as cpu:
            status = 0 if "avx512vl" in cpu.read().split() else 1
        ckgen("run", "cli.ck", "-k", "echo", "-t", "avx512", "value=3", "-o", "out", status=status)
        return
    for cpu, best in [("Nehalem", "c"), ("Haswell,-fma", "c"), ("Haswell", "avx2")]:
        under = [tool("qemu-x86_64"), "-cpu", cpu]
        done = ckgen("run", "cli.ck", "-k", "echo", "-t", "avx512", "value=3", "-o", "out", status=1, under=under)
        assert f"cannot run target 'avx512'; the best that it runs is '{best}'" in done.stderr
        assert ckgen.run("cli.ck", {"value": 3}, "-k", "echo", under=under) == {"result": 3}
        assert "avx512 is skipped" in ckgen("check", "cli.ck", "-k", "echo", under=under).stdout
