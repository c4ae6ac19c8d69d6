"""Adds mypyc builds of the hot modules to a wheel. With no C compiler the wheel is plain Python.

CDC_ENGINE_COMPILE=0 skips compiling, and CDC_ENGINE_COMPILE=1 makes a failure to compile an error.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SETUP = """
from mypyc.build import mypycify
from setuptools import setup

options = ["--ignore-missing-imports", "--follow-imports=silent"]
extensions = mypycify(options + {modules!r}, group_name="cdc_engine._compiled", debug_level="0")
setup(name="cdc_engine", packages=[], ext_modules=extensions)
"""


class MypycHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self.scratch = Path(tempfile.mkdtemp())
        choice = os.environ.get("CDC_ENGINE_COMPILE")
        if version == "editable" or choice == "0":
            return
        shutil.copytree(Path(self.root, "cdc_engine"), self.scratch / "cdc_engine")
        paths = (path for glob in self.config["modules"] for path in self.scratch.glob(glob))
        modules = sorted(path.relative_to(self.scratch).as_posix() for path in paths)
        (self.scratch / "setup.py").write_text(SETUP.format(modules=modules))
        command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        if subprocess.run(command, cwd=self.scratch, check=choice == "1").returncode:
            self.app.display_warning("cdc_engine could not be compiled and runs as plain Python.")
            return
        for path in (self.scratch / "cdc_engine").rglob(f"*{EXTENSION_SUFFIXES[0]}"):
            build_data["force_include"][str(path)] = path.relative_to(self.scratch).as_posix()
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        shutil.rmtree(self.scratch)
