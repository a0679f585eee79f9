"""Builds the native modules with CMake. Everything else is declared in pyproject.toml."""

import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()


class CMakeBuild(build_ext):
    """One CMake run makes every module that this machine's compilers allow."""

    def run(self) -> None:
        package = Path(self.get_ext_fullpath(self.extensions[0].name)).parent.resolve()
        options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DG2G_OUTPUT_DIR={package}"]
        subprocess.run(
            ["cmake", "--fresh", "-GNinja", "-S", ROOT, "-B", self.build_temp, *options], check=True
        )
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(ext_modules=[Extension("g2g_kernels._cpu", sources=[])], cmdclass={"build_ext": CMakeBuild})
