"""Follows each page as a reader would (docs/testing.md has the rules), and checks the links, man page and grammar."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT
from generated import SHIPPED, command

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"((?:^.+\n)*?)\n?^```(\w*)\n((?s:.*?))^```\n", re.MULTILINE)


def as_pattern(lines):
    pattern = re.sub(r"(?m)^(?:\\ )*\\\.\\\.\\\.\\\n", r"(?s:.*)", re.escape(lines))
    return re.sub(r"\d\\\.\de\\-\d\d", r"\\S+", re.sub(r"(\\ )+", " +", pattern))


class Reader:
    def __init__(self, folder, environment, python):
        self.folder, self.environment, self.python = folder, environment, python

    def shell(self, script, check=True):
        """A `cd` lasts, as it does at a prompt."""
        record = self.folder / ".folder"
        done = subprocess.run(
            ["sh", "-c", re.sub(r"(?m)(?<!\\)$", " || exit", script.strip()) + '\npwd >"$0"', record],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout}"
        if record.exists():
            self.folder = Path(record.read_text().strip())
        return done.stdout

    def follow(self, lead, kind, text):
        lead = " ".join(lead.split())
        if saved := re.search(r"(Save this as|Add this to) `(.+?)`", lead):
            with (self.folder / saved[2]).open("w" if saved[1].startswith("Save") else "a") as file:
                file.write(text)
        elif source := re.search(r"From `(\S+)`:$", lead):
            assert text in (self.folder / source[1]).read_text()
        elif kind == "ck":
            (self.folder / "block.ck").write_text(text)
            self.shell("ckgen block.ck -t c -o block")
        elif kind == "sh":
            self.shell(text)
        elif kind == "console":
            for script, wanted in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                said = self.shell(script, check="error" not in wanted)
                assert re.fullmatch(as_pattern(wanted), said), said
        elif kind == "python":
            command(self.python, "-c", text, cwd=self.folder, env=self.environment)
        else:
            assert kind in ("c", "cpp", "text"), text


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.stem)
def test_page(request, installed, tool, tmp_path, page):
    text, (prefix, environment), python = page.read_text(), installed("prefix"), None
    if "```python" in text or "$GGML" in text:
        folder, environment = request.getfixturevalue("hosts")
        environment, python = environment | {"GGML": str(folder)}, folder / "bin/python"
    for name in set(re.findall(r"(?m)(?:^|&& )(nvcc|cmake|ninja|mpirun|gfortran|riscv\S+) ", text)):
        tool(name)
    for name in ("specs", "examples"):
        shutil.copytree(prefix / "share/doc/ckgen" / name, tmp_path / name)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tmp_path / "bin/python3").chmod(0o755)
    path = {"PATH": f"{tmp_path}/bin:{environment['PATH']}", "CKGEN_CACHE": str(tmp_path / "cache")}
    reader, blocks = Reader(tmp_path, environment | path, python), BLOCK.findall(text)
    assert 2 * len(blocks) == text.count("```")
    for lead, kind, body in blocks:
        if "<!-- not run: " not in lead:
            reader.follow(lead, kind, body)


def test_links_lead_somewhere_when_installed(installed):
    manual = installed("prefix")[0] / "share/doc/ckgen"
    for page in [manual / "README.md", *manual.glob("docs/*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page.name


def test_every_option_is_in_the_man_page_and_the_manual(ckgen, tool):
    options = set(re.findall(r"--[a-z]+", ckgen("--help").stdout))
    page = command(tool("mandoc"), "-Tascii", "-Wwarning", ROOT / "docs/ckgen.1")
    assert set(re.findall(r"--[a-z]+", re.sub(".\b", "", page))) == options
    assert options <= set(re.findall(r"--[a-z]+", (ROOT / "docs/commands.md").read_text()))


def test_versions_agree(ckgen):
    version = ckgen("--version").stdout.split()[-1]
    assert json.loads((ROOT / "editors/package.json").read_text())["version"] == version
    assert f'__version__ = "{version}"' in (ROOT / "python/ckgen/__init__.py").read_text()


def colours(line):
    """{text: scope}, by TextMate's rule that the earliest match wins, and then the first pattern."""
    rules, found, at = json.loads((ROOT / "editors/ck.tmLanguage.json").read_text())["patterns"], {}, 0
    while matches := [(match, rule) for rule in rules if (match := re.compile(rule["match"]).search(line, at))]:
        match, rule = min(matches, key=lambda pair: pair[0].start())
        found |= {match[int(group)]: each["name"] for group, each in rule.get("captures", {"0": rule}).items()}
        at = match.end()
    return found


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("fn f(x1) = 0x1.8p-3 * sum #let", "fn:storage f:entity =:keyword 0x1.8p-3:constant *:keyword #let:comment"),
        ('import "a#1.ck" #b', 'import:keyword "a#1.ck":string #b:comment'),
        ("const a: u16[2]", "const:storage a:variable u16:support 2:constant"),
        ("record a { b: bool }", "record:storage a:entity bool:support"),
        ("in w: a[N] packed,", "in:storage packed:storage"),
        ("y[i].pi max= ~a ^ popcount(b)", "pi:variable max=:keyword ~:keyword ^:keyword popcount:support"),
        ("sum(j in 1..2: detach(x))", "sum:keyword in:storage 1:constant ..:keyword 2:constant detach:support"),
        ("import[record] = const + packed[i]", "=:keyword +:keyword"),
    ],
)
def test_the_grammar_tells_words_by_their_place(line, wanted):
    assert " ".join(f"{text}:{scope.split('.')[0]}" for text, scope in colours(line).items()) == wanted


def test_the_grammar_colours_the_language():
    language = (ROOT / "docs/language.md").read_text()
    for word in re.search(r"Reserved: `([^`]*)`", language)[1].split():
        assert colours(word)[word].startswith(("storage", "keyword"))
    for word in re.search(r"Built-ins: `([^`]*)`", language)[1].split():
        assert colours(f"{word}(x)")[word].startswith("support.function")
    for word in re.findall(r'"(\w+)"', re.search(r"(?m)^dtype .*", language)[0]):
        assert colours(word)[word].startswith("support.type")
    for line in [line for spec in SHIPPED for line in spec.read_text().splitlines()]:
        numbers = re.findall(r"(?<![\w.])\d[\w.]*(?:(?<=[ep])[-+]\d+)?", re.sub(r'#.*|".*"|\.\.', " ", line))
        assert all(colours(line)[number].startswith("constant.numeric") for number in numbers), line
