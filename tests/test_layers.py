"""Each folder of the compiler includes only those that docs/architecture.md allows it."""

import re

import pytest
from conftest import ROOT

ROWS = re.findall(r"^\| `gen/([\w*]+)/` \|[^|]*\|([^|]*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
ALLOWED = {folder: set(re.findall(r"`(\w+)`", uses)) for folder, uses in ROWS}
FOLDERS = sorted(path.name for path in (ROOT / "gen").iterdir() if any(path.glob("*.c")))


def included_by(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".re")]
    return {(path.name, name) for path in sources for name in re.findall(r'#include "gen/(.*)"', path.read_text())}


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_keeps_to_its_row(folder):
    allowed = {
        folder,
        *ALLOWED[re.sub("^emit_.*", "emit_*", folder)],
        *(["ckgen.h"] if folder == "base" else ["base", "ir"]),
    }
    assert not [pair for pair in included_by(f"gen/{folder}") if pair[1].split("/")[0] not in allowed]


def test_the_runtime_sees_only_the_public_header():
    assert {name for _, name in included_by("runtime")} == {"ckgen.h", "emit_msl/encode.inc", "emit_neon/features.inc"}
