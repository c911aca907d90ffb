"""Where an import is looked for, which declaration wins, and what an error says of the way to it."""

import re

import pytest

USER = "kernel f(out y: f32) { y = value }\n"


def write_all(ckgen, files):
    for name, text in files.items():
        ckgen.write(f"{name}.ck", text)


def value_of(ckgen, files, *options):
    write_all(ckgen, files)
    return ckgen.run("main.ck", {}, "-t", "ref", *options)["y"]


def error_of(ckgen, files):
    write_all(ckgen, files)
    return ckgen("main.ck", "-o", "out", status=1).stderr


def importing(*names):
    return "".join(f'import "{name}.ck"\n' for name in names)


def places(error):
    return re.findall(r"^(?:\./)?(\S+):(\d+):\d+: (error|note): ", error, re.MULTILINE)


def test_the_search_goes_from_beside_the_file_through_the_folders_to_the_shipped_specs(ckgen):
    options = ("-I", "first", "-I", "second")
    assert "unknown name 'value'" in error_of(ckgen, {"main": importing("gates") + USER})
    for number, folder in enumerate(["second/", "first/", ""]):
        assert value_of(ckgen, {f"{folder}gates": f"const value = {number}"}, *options) == number


def test_an_import_is_beside_the_file_that_has_it(ckgen):
    files = {"main": importing("sub/a") + USER, "sub/a": importing("b"), "sub/b": "const value = 1"}
    assert value_of(ckgen, files | {"b": "const value = 2"}) == 1


def test_a_file_reached_twice_is_one_file(ckgen):
    files = {"main": importing("a", "sub/b") + USER, "a": importing("c"), "sub/b": importing("../c")}
    assert value_of(ckgen, files | {"c": "const value = 3"}) == 3


def test_own_names_hide_imported_ones_but_not_from_their_own_file(ckgen):
    files = {"main": importing("a") + "const base = 10\nconst value = base + times(2)\n" + USER}
    assert value_of(ckgen, files | {"a": "const base = 1\nfn times(x) = x * base"}) == 12


def test_a_name_of_two_imports_is_an_error_only_where_it_is_used(ckgen):
    files = {"main": importing("a", "b") + USER, "a": "const value = 1 const both = 1", "b": "const both = 2"}
    assert value_of(ckgen, files) == 1
    error = error_of(ckgen, {"main": importing("a", "b") + USER.replace("value", "both")})
    assert "'both'" in error and "a.ck" in error and "b.ck" in error


def test_imported_kernels_are_not_generated(ckgen):
    ckgen(ckgen.write("main.ck", importing("gates") + "const value = 1\n" + USER), "-t", "c", "-o", "out")
    assert "silu" not in (ckgen.folder / "out/main.h").read_text()


def test_a_file_as_editors_save_it(ckgen):
    assert value_of(ckgen, {"main": importing("é a") + USER, "é a": "\ufeff# café\r\nconst\tvalue = 4\r\n"}) == 4


def test_a_cycle_is_refused(ckgen):
    error = error_of(ckgen, {"main": importing("a") + USER, "a": importing("b"), "b": "\n" + importing("a")})
    assert places(error) == [("b.ck", "2", "error"), ("a.ck", "1", "note"), ("main.ck", "1", "note")]


def test_an_error_in_a_callee_notes_each_call_and_import(ckgen):
    head = "kernel {}(in x: f32[2], out y: f32[2])"
    files = {
        "main": importing("a") + head.format("f") + " { y = middle(x) }",
        "a": importing("b") + "\n" + head.format("middle") + " { y = inner(x) }",
        "b": "\n\n\n" + head.format("inner") + " { y[i] = x[i + 1] }",
    }
    first, *notes = places(error_of(ckgen, files))
    assert first == ("b.ck", "4", "error")
    assert sorted(notes) == [
        (*place, "note") for place in (("a.ck", "1"), ("a.ck", "3"), ("main.ck", "1"), ("main.ck", "2"))
    ]


def test_a_read_that_is_refused_in_a_function_notes_the_call(ckgen):
    main = importing("a") + "kernel f(in x: f32[2], out y: f32[2]) { y[i] = after(x, i) }"
    error = error_of(ckgen, {"main": main, "a": "fn after(row, i) = row[i + 1]"})
    assert places(error) == [("a.ck", "1", "error"), ("main.ck", "2", "note"), ("main.ck", "1", "note")]


@pytest.mark.parametrize(("limit", "is_deep"), [(64, True), (256, False)])
def test_the_limits_on_imports(ckgen, limit, is_deep):
    def files(count):
        last = {f"f{count - 1}": "const value = 5"}
        if is_deep:
            return {"main": importing("f0") + USER} | {f"f{at}": importing(f"f{at + 1}") for at in range(count)} | last
        names = [f"f{at}" for at in range(count)]
        return {"main": importing(*names) + USER} | dict.fromkeys(names, "") | last

    assert value_of(ckgen, files(limit)) == 5
    assert "limit" in error_of(ckgen, files(limit + 1))
