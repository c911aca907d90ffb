"""Generated text depends on a spec's meaning, names and options, and on nothing else."""

import re

import pytest
from generated import SHIPPED
from workloads import OWN_SPEC

RESPELLINGS = {
    "byte order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank lines": lambda text: text.replace("\n", "\n\n \n"),
    "more comments": lambda text: text.replace("\n", " # größe */ \\\n"),
    "one line without comments": lambda text: " ".join(re.sub("#.*", "", text).split()),
    "spaces": lambda text: re.sub(r"([][(),])", r" \1 ", text).replace(" * ", "*"),
}


def generate(ckgen, spec, *options, **settings):
    ckgen(spec, "-o", ckgen.folder / "out", *options, **settings)
    return [(ckgen.folder / "out" / (spec.stem + suffix)).read_bytes().decode() for suffix in (".h", ".c")]


@pytest.mark.parametrize("respelling", RESPELLINGS)
def test_layout_does_not_matter(ckgen, root, respelling):
    spec = root / "specs/ssm.ck"
    copy = ckgen.write("another folder/ssm.ck", RESPELLINGS[respelling](spec.read_text()))
    assert generate(ckgen, copy) == generate(ckgen, spec)


def test_the_surroundings_do_not_matter(ckgen, root):
    spec = root / "specs/gates.ck"
    expected = generate(ckgen, spec)
    assert generate(ckgen, spec.relative_to(root), cwd=root) == expected
    assert generate(ckgen, spec, root / "specs/rmsnorm.ck") == expected
    ckgen(root / "specs/rmsnorm.ck", spec, "-o", "out", "--verify")
    for locale in ("C", "C.UTF-8", "de_DE.UTF-8", "tr_TR.UTF-8"):
        assert generate(ckgen, spec, env={"LC_ALL": locale, "TZ": "Asia/Tokyo", "MALLOC_PERTURB_": 165}) == expected


def sections(text):
    """The support routines, then {kernel: its lines}."""
    support, *parts = re.split(r"^// ---- (\w+)\n", text, flags=re.MULTILINE)
    return support, {name: lines.strip() for name, lines in zip(parts[::2], parts[1::2])}


def is_subsequence(few, many):
    remaining = iter(many)
    return all(line in remaining for line in few)


def test_an_edit_changes_only_its_kernel_and_its_own_support(ckgen, root):
    spec = root / "specs/transformer.ck"
    header, source = generate(ckgen, spec)
    edited = spec.read_text().replace("* w[d] + b[d]", "* w[d] + tanh(b[d])")
    new_header, new_source = generate(ckgen, ckgen.write(spec.name, edited))
    (support, kernels), (new_support, new_kernels) = sections(source), sections(new_source)
    assert new_header == header
    assert [name for name in kernels if kernels[name] != new_kernels[name]] == ["layernorm"]
    for name in kernels.keys() - {"layernorm"}:
        needed = sections(generate(ckgen, spec, "-k", name)[1])[0].splitlines()
        assert is_subsequence(needed, support.splitlines()) and is_subsequence(needed, new_support.splitlines())


def test_a_kernel_reads_the_same_alone(ckgen, root):
    spec = root / "specs/transformer.ck"
    kernels = sections(generate(ckgen, spec)[1])[1]
    assert len(kernels) > 1
    for name, lines in kernels.items():
        assert sections(generate(ckgen, spec, "-k", name)[1])[1] == {name: lines}


@pytest.mark.parametrize("spec", [*SHIPPED, *sorted(OWN_SPEC.parent.glob("*.ck"))], ids=lambda spec: spec.stem)
def test_lines_are_tidy_and_fit_120_columns(build, spec):
    for suffix in ".h", ".c":
        text = (build.by_default(spec) / (spec.stem + suffix)).read_bytes().decode()
        assert text.endswith("\n")
        assert [line for line in text.splitlines() if len(line) > 120 or line != line.rstrip() or "\t" in line] == []
