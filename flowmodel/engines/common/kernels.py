"""How the engines' kernels are compiled and cached."""

from functools import partial

from flowmodel.compiler import Kernel

# These functions allocate nothing, so they need no reference counts, which would cost more than their work.
kernel = partial(Kernel, _nrt=False, error_model="numpy")
inlined = partial(kernel, forceinline=True)
"""A call to such a function costs nothing, however much state it passes."""
