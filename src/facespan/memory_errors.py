"""Recognition of failed allocations, which native libraries report in many ways."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from facespan.errors import OutOfMemoryError

# The messages of C++, OpenCV, ONNX Runtime, Pillow, libavif and the C library.
_ALLOCATION_FAILURE = re.compile(
    r"bad.alloc|(failed to|cannot) allocate|out of memory|insufficient memory", re.IGNORECASE
)
_MESSAGE = "out of memory; free some memory or process fewer files at once, and try again"


def check_memory_error(error: Exception, required_bytes: int = 0) -> None:
    """Raise `OutOfMemoryError` if a lack of memory caused `error`.

    Most codecs report a failed allocation as corrupt data. So `error` also counts if
    `required_bytes`, an upper bound for the failed operation, cannot be allocated now.
    """
    message = getattr(error, "strerror", None) or str(error)  # without a file name
    if isinstance(error, MemoryError) or _ALLOCATION_FAILURE.search(message):
        raise OutOfMemoryError(_MESSAGE) from error
    try:
        np.empty(required_bytes, np.uint8)  # reserves addresses, and touches no page
    except MemoryError:
        raise OutOfMemoryError(_MESSAGE) from error


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise `OutOfMemoryError` for a failed allocation in the context, and other errors as is."""
    try:
        yield
    except Exception as error:
        check_memory_error(error)
        raise
