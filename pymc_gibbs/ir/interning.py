"""One shared copy of each constant array, so that `is` compares them."""

import hashlib
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

_by_content: WeakValueDictionary[Any, Any] = WeakValueDictionary()
_by_id: WeakValueDictionary[int, Any] = WeakValueDictionary()


def intern_array(array: np.ndarray, dtype: type) -> np.ndarray:
    """The read-only, flat array with these values."""
    if _by_id.get(id(array)) is array and array.dtype == dtype:
        return array
    flat: np.ndarray = np.array(array, dtype).ravel()
    flat.flags.writeable = False
    return _intern((dtype, _compute_digest(flat)), flat)


def intern_matrix(matrix: sparse.csr_array) -> sparse.csr_array:
    if _by_id.get(id(matrix)) is matrix:
        return matrix
    return _intern((matrix.shape, *map(_compute_digest, (matrix.indptr, matrix.indices, matrix.data))), matrix)


def _compute_digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()


def _intern(key: Any, value: Any) -> Any:
    value = _by_content.setdefault(key, value)
    _by_id[id(value)] = value
    return value
