"""Builds the native modules with CMake. Everything else is declared in pyproject.toml."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
CUDA_NOTE = "_cuda_missing.txt"  # why the CUDA module is not there, for `g2g info`
_QUOTED_LINES = 6


class CMakeBuild(build_ext):
    """The CUDA module has a CMake run of its own, so that nothing that goes wrong there stops the others."""

    def run(self) -> None:
        package = Path(self.get_ext_fullpath(self.extensions[0].name)).parent.resolve()
        build_host_modules(Path(self.build_temp) / "host", package)
        build_cuda_module(Path(self.build_temp) / "cuda", package)


def build_host_modules(folder: Path, package: Path) -> None:
    subprocess.run([*_configure(folder, package), "-DG2G_CUDA=OFF"], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)


def build_cuda_module(folder: Path, package: Path) -> None:
    """Leaves in `package` either the module or a note, and nothing of an earlier build."""
    package.mkdir(parents=True, exist_ok=True)
    for stale in [*package.glob("_cuda.*"), package / CUDA_NOTE]:
        stale.unlink(missing_ok=True)
    if (reason := _try_cuda(folder, package)) is not None:
        (package / CUDA_NOTE).write_text(reason, encoding="utf-8")
        warnings.warn(f"g2g is installed without its CUDA back end: {reason}", stacklevel=2)


def _try_cuda(folder: Path, package: Path) -> str | None:
    if os.environ.get("G2G_CUDA") == "0":
        return "G2G_CUDA=0 was set"
    if (errors := _errors_of(_configure(folder, package))) is not None:
        return f"CMake could not set it up: {errors}"
    if (left_out := folder / "cuda_left_out.txt").exists():
        return left_out.read_text(encoding="utf-8")
    if (errors := _errors_of(["cmake", "--build", str(folder), "--target", "_cuda"])) is not None:
        return f"it did not compile: {errors}"
    return None


def _configure(folder: Path, package: Path) -> list[str]:
    options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DG2G_OUTPUT_DIR={package}"]
    return ["cmake", "--fresh", "-GNinja", "-S", str(ROOT), "-B", str(folder), *options]


def _errors_of(command: list[str]) -> str | None:
    """What the command printed from its first error on, or None if it succeeded."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    print(done.stdout)
    if done.returncode == 0:
        return None
    lines = [line.strip() for line in done.stdout.splitlines() if line.strip()]
    errors = (n for n, line in enumerate(lines) if re.search(r"\b(error|fatal)\b", line, re.IGNORECASE))
    first = next(errors, max(0, len(lines) - _QUOTED_LINES))
    return " ".join(lines[first : first + _QUOTED_LINES])


if __name__ == "__main__":
    setup(ext_modules=[Extension("g2g_kernels._cpu", sources=[])], cmdclass={"build_ext": CMakeBuild})
