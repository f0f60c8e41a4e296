"""Numba's options for kernels and the functions that they call. Only the kernels' entry points are cached."""

from typing import Any

import numba
import numba.extending

# Nothing here allocates, and Numba cannot always prune its atomic reference counts, which cost more than a draw.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
jit = numba.njit(**OPTIONS)
inline = numba.njit(**OPTIONS, forceinline=True)
REASSOCIATION_FLAGS = {"reassoc", "contract"}  # lets LLVM vectorize a sum, and keeps infinities and NaN
jit_reduction = numba.njit(**OPTIONS, fastmath=REASSOCIATION_FLAGS)
intrinsic: Any = numba.extending.intrinsic  # its stub would have callers pass the typing context
