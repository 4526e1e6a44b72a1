"""The Python values of what the .pxd files declare, for running the kernels under a debugger.

A kernel imports this module only when it is not compiled. It uses a star import, because Cython
0.29 rejects the import of a C name even in a branch that is not taken.
"""

import graphlib
import math
import re
from pathlib import Path

import cython

sqrt, log, exp, atan2 = math.sqrt, math.log, math.exp, math.atan2
exponential, logarithm = math.exp, math.log  # the double-precision ones
SOURCE_DIGEST = 0


def prefetch(address: object) -> None:
    """Do nothing, in place of the compiler's prefetch hint."""


def create_zeros(count: int) -> list[float]:
    """Return the equivalent of a compiled class's float array, which C initializes to zero."""
    return [0.0] * count


def _define_declarations() -> None:
    """Define each `NAME = value`, `const double NAME "value"` and `ctypedef float Name[size]`."""
    paths = Path(__file__).parents[2].glob("**/*.pxd")
    texts = {path.stem: path.read_text(encoding="utf-8") for path in paths}
    imports = {stem: re.findall(r"kernels\.(\w+) cimport", text) for stem, text in texts.items()}
    for text in map(texts.__getitem__, graphlib.TopologicalSorter(imports).static_order()):
        for name, value in re.findall(r'^ +(?:const \w+ )?([A-Z_]+) (?:= |")([^"\n]+)', text, re.M):
            globals()[name] = eval(value)
        for item_type, name, size in re.findall(r"^ctypedef (\w+) (\w+)\[(.+)\]", text, re.M):
            globals()[name] = getattr(cython, item_type)[eval(size)]


_define_declarations()
