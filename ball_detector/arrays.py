"""The array type used in annotations. Shapes and dtypes are given in docstrings."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
