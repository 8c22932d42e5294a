"""How the engines' kernels are compiled and cached."""

import hashlib
from functools import partial
from pathlib import Path

from flowmodel.compiler import Kernel

# These functions allocate nothing, so they need no reference counts, which would cost more than their work.
kernel = partial(Kernel, _nrt=False, error_model="numpy")
inlined = partial(kernel, forceinline=True)
"""A call to such a function costs nothing, however much state it passes."""


def source_digest(*sources: Path) -> int:
    """A number that changes with the shared kernels, and with these source files.

    numba's cache misses a change to a callee in another file. A cached function that has such callees takes
    this number as the default of a last argument, which makes it a part of the cache's key.
    """
    files = sorted([*Path(__file__).parent.glob("*.py"), *sources])
    return int.from_bytes(hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()[:7])
