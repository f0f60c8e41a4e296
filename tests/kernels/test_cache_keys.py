"""Numba's cache key holds the pickled kernel. One that is pickled by value has a new key in every process."""

import pickle
import pkgutil
from importlib import import_module

from pymc_gibbs import kernels


def test_every_kernel_is_pickled_by_reference():
    modules = [import_module(info.name) for info in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")]
    functions = [x for module in modules for x in vars(module).values() if callable(x) and "cost" in dir(x)]
    assert len(functions) > 50
    assert all(pickle.loads(pickle.dumps(function)) is function for function in functions)
