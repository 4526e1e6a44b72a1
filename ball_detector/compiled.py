"""List the modules that Cython compiles, and check that their build exists and is up to date.

setup.py runs this file before anything is installed, so it imports only the standard library.
"""

from __future__ import annotations

import importlib
import importlib.util
import zlib
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent
DIGEST_MODULE = "ball_detector.detection.kernels.ellipse"


def list_kernel_sources() -> list[Path]:
    """Return the .py files to compile, which are those with a .pxd file beside them."""
    return sorted(path.with_suffix(".py") for path in PACKAGE_DIRECTORY.glob("**/*.pxd"))


def get_module_name(path: Path) -> str:
    """Return the dotted name of one of the package's source files."""
    return ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)


def compute_source_digest() -> int:
    """Return a checksum of the kernels' sources, which fits a C int."""
    paths = [
        path.with_suffix(suffix) for path in list_kernel_sources() for suffix in (".py", ".pxd")
    ]
    return zlib.crc32(b"".join(path.read_bytes() for path in paths)) >> 1


def validate_build() -> None:
    """Raise BuildError if the kernels are not compiled, or have been edited since."""
    from ball_detector.errors import BuildError

    specs = (importlib.util.find_spec(get_module_name(path)) for path in list_kernel_sources())
    if any(spec is None or str(spec.origin).endswith(".py") for spec in specs):
        problem = "is not compiled for this Python"
    elif compute_source_digest() != importlib.import_module(DIGEST_MODULE).BUILD_DIGEST:
        problem = "has changed since it was compiled"
    else:
        return
    raise BuildError(
        f"the detector in {PACKAGE_DIRECTORY} {problem}. Build it again in the way that you "
        "installed it: with `colcon build`, `make build` or `pip install .`"
    )
