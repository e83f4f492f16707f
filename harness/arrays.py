"""The form in which samples and outputs travel between the parts of the harness."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
