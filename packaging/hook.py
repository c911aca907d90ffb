"""Runs configure and make for a wheel, in a folder of its own, and hands what they made to Hatchling."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ADVICE = "building ckgen needs a C compiler, make and Python's headers (Debian: gcc make libc6-dev python3-dev)"


class Hook(BuildHookInterface):  # type: ignore[type-arg, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        built = Path(self.folder.name)
        settings = {"cwd": built, "check": True, "env": {"CFLAGS": "-O2", **os.environ, "PYTHON": sys.executable}}
        try:
            subprocess.run(["sh", Path(self.root, "configure")], **settings)  # type: ignore[call-overload]
            subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "ckgen-python.so", "ckgen"], **settings)  # type: ignore[call-overload]
        except (OSError, subprocess.CalledProcessError) as cause:
            raise RuntimeError(f"{ADVICE}: {cause}") from None

        products = [built / "ckgen", *built.glob("ckgen-*.so")]
        if version == "editable":
            (place := Path(self.root, "python/ckgen/runtime")).mkdir(exist_ok=True)
            for each in products:
                (place / each.name).unlink(missing_ok=True)  # a process may have it mapped
                shutil.copy(each, place)
        else:
            build_data["force_include"] |= {str(each): f"ckgen/runtime/{each.name}" for each in products}
        build_data["pure_python"] = False
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
