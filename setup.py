"""Builds the package for colcon and for pip."""

import os
import platform
import re
import runpy
import shutil
import sysconfig
from glob import glob
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

NAME = "ball_detector"
# rosdep supplies a robot's libraries from apt, where OpenCV has no pip metadata. Older setuptools
# write scripts that refuse to start unless every requirement has some, so colcon gets none.
IS_COLCON = "COLCON" in os.environ
REQUIREMENTS = [
    "numpy>=1.21",
    "opencv-python-headless>=4.5",
    "PyYAML>=5.4",
    "scipy>=1.8",
    "scikit-learn>=0.23",
    "matplotlib>=3.5",
    "Pillow>=9",
    "tornado>=6.1",
    "tqdm>=4.57",
]
COMPILED = runpy.run_path(f"{NAME}/compiled.py")
# This builds a slower detector with bounds checks, which CI tests.
IS_CHECKED = bool(os.environ.get("BALL_DETECTOR_CHECK_INDICES"))
DIRECTIVES = {
    "language_level": 3,
    "infer_types": True,
    "cdivision": True,
    "binding": False,
    "auto_pickle": False,
    "wraparound": False,
    "boundscheck": IS_CHECKED,
    "initializedcheck": IS_CHECKED,
}
# These let the compiler vectorize sums. Unlike -ffast-math, they preserve NaN and the FPU's mode.
FLAGS = [
    *("-O3", "-g0", "-w", "-fno-math-errno", "-fno-trapping-math", "-fno-signed-zeros"),
    *("-fstrict-overflow", "-fno-wrapv", "-fassociative-math", "-freciprocal-math"),
    *("-fsingle-precision-constant", "-fno-plt", "-falign-loops=32"),
    *(["-fsanitize=bounds", "-fsanitize-undefined-trap-on-error"] if IS_CHECKED else []),
]
# GCC compiles each kernel function with and without AVX2, and the loader selects the version that
# the processor supports, so the build stays portable. Cython has no directive for this.
SUPPORTS_AVX2_CLONES = platform.machine() == "x86_64" and platform.libc_ver()[0] == "glibc"
KERNEL_FUNCTION = re.compile(
    rf"^static (?!CYTHON_INLINE)(?=[\w *]+__pyx_p?f_\d+{NAME}.*{{$)", re.MULTILINE
)
CLONES_ATTRIBUTE = '__attribute__((target_clones("avx2", "default"))) '
# An inline function gets AVX2 only by being inlined into a clone.
INLINE_FUNCTION = re.compile(
    rf"^static CYTHON_INLINE (?=[\w *]+__pyx_f_\d+{NAME}.*{{$)", re.MULTILINE
)
MISSING_TOOL_MESSAGE = """error: ball_detector compiles its inner loops, and {} is missing.
On a robot, run `rosdep install --from-paths src --ignore-src -y`.
Elsewhere on Debian or Ubuntu, run `sudo apt install build-essential python3-dev cython3`."""


def add_avx2_clones(path: Path) -> None:
    """Add the attributes for function multiversioning to a C file that Cython generated."""
    source = path.read_text(encoding="utf-8")
    if CLONES_ATTRIBUTE in source:  # rewriting the file would cause a recompilation
        return
    source, match_count = KERNEL_FUNCTION.subn(f"{CLONES_ATTRIBUTE}static ", source)
    if not match_count:
        raise SystemExit(
            f"error: no function in {path} matches KERNEL_FUNCTION, so the detector would be built "
            "without AVX2. Update that pattern in setup.py for this version of Cython."
        )
    source = INLINE_FUNCTION.sub("__attribute__((always_inline)) static inline ", source)
    path.write_text(source, encoding="utf-8")


class BuildKernels(build_ext):
    """Imports Cython only when building, since colcon reads this file before rosdep has run."""

    def build_extensions(self) -> None:
        """Translate each kernel to C, and compile it."""
        if not shutil.which(self.compiler.compiler_so[0]):
            raise SystemExit(
                MISSING_TOOL_MESSAGE.format(f"the C compiler `{self.compiler.compiler_so[0]}`")
            )
        if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
            raise SystemExit(MISSING_TOOL_MESSAGE.format("the header Python.h"))
        try:
            from Cython.Build import cythonize
        except ImportError:
            raise SystemExit(MISSING_TOOL_MESSAGE.format("Cython")) from None
        digest = COMPILED["compute_source_digest"]()
        stamp_path = Path(self.build_temp, "build_stamp")
        stamp = f"{digest} {DIRECTIVES} {FLAGS}"
        # Modification times are unreliable after a copy or a checkout, so the contents decide.
        self.force = self.force or not stamp_path.exists() or stamp_path.read_text() != stamp
        stamp_path.unlink(missing_ok=True)
        translations = cythonize(
            [Extension(module.name, module.sources) for module in self.extensions],
            build_dir=self.build_temp,
            compiler_directives=DIRECTIVES,
            force=self.force,
            quiet=True,
        )
        for module, translation in zip(self.extensions, translations):
            module.sources = translation.sources
            module.extra_compile_args = FLAGS
            module.define_macros = [("SOURCE_DIGEST", str(digest))]
            if SUPPORTS_AVX2_CLONES:
                add_avx2_clones(Path(module.sources[0]))
        self.parallel = self.parallel or min(4, os.cpu_count() or 1)
        super().build_extensions()
        stamp_path.write_text(stamp)


setup(
    name=NAME,
    version="0.3.0",
    description="Finds coloured balls in camera frames by Gaussian colour likelihood.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        NAME: ["py.typed", "config/*"],
        f"{NAME}.detection": ["weights.npz"],
        f"{NAME}.detection.kernels": ["*.pxd"],
        f"{NAME}.tracking": ["*.pxd"],
        f"{NAME}.web": ["static/*"],
    },
    ext_modules=[
        Extension(COMPILED["get_module_name"](path), [str(path)])
        for path in COMPILED["list_kernel_sources"]()
    ],
    cmdclass={"build_ext": BuildKernels},
    zip_safe=False,
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob(f"{NAME}/config/*")),
    ],
    install_requires=[] if IS_COLCON else REQUIREMENTS,
    extras_require={
        "bags": ["rosbags>=0.11", "mcap>=1.2.1", "lz4", "zstandard"],
        "test": ["pytest"],
    },
    entry_points={
        "console_scripts": [
            f"{NAME} = {NAME}.cli.main:main",
            *(
                f"{node} = {NAME}.ros.main:run_{node}"
                for node in ("detector_node", "calibration_node", "player_node", "web_node")
            ),
        ]
    },
)
