"""Decorators that turn a function of floats into an elementwise kernel. An argument of length one is broadcast."""

from collections.abc import Callable
from typing import Any

from pymc_gibbs.kernels.abi import Floats, Kernel, kernel
from pymc_gibbs.kernels.arrays import get_broadcast_element
from pymc_gibbs.kernels.jit import inline


def _create_kernel(loop: Kernel, scalar: Callable[..., Any], cost: float) -> Kernel:
    # Pickle, which Numba's cache uses, looks up the loop under the name of the function that it replaces.
    loop.__name__ = loop.__qualname__ = scalar.__name__
    loop.__module__ = scalar.__module__
    return kernel(loop, cost=cost)


def unary(cost: float = 0.07) -> Callable[[Callable[[float], Any]], Kernel]:
    """Return a decorator that turns a function of one float into an elementwise kernel."""

    def decorate(scalar: Callable[[float], Any]) -> Kernel:
        function = inline(scalar)

        def loop(out: Floats, x: Floats) -> None:
            for i in range(out.size):
                out[i] = function(x[i])

        return _create_kernel(loop, scalar, cost)

    return decorate


def multipass(
    start: Callable[[float], float], middle: Callable[[float, float], float] | None = None, *, cost: float
) -> Callable[[Callable[[float, float], Any]], Kernel]:
    """Return a decorator that turns the last stage of a function of one float into an elementwise kernel.

    Each stage after `start` takes the argument and the previous stage's result. The stages have separate loops, since
    a processor cannot overlap the iterations of a long chain of dependent instructions.
    """

    def decorate(scalar: Callable[[float, float], Any]) -> Kernel:
        function = inline(scalar)

        def loop(out: Floats, x: Floats) -> None:
            for i in range(out.size):
                out[i] = start(x[i])
            if middle is not None:
                for i in range(out.size):
                    out[i] = middle(x[i], out[i])
            for i in range(out.size):
                out[i] = function(x[i], out[i])

        return _create_kernel(loop, scalar, cost)

    return decorate


def binary(cost: float = 0.07) -> Callable[[Callable[[float, float], Any]], Kernel]:
    """Return a decorator that turns a function of two floats into an elementwise kernel with broadcasting."""

    def decorate(scalar: Callable[[float, float], Any]) -> Kernel:
        function = inline(scalar)

        def loop(out: Floats, x: Floats, y: Floats) -> None:
            if out.size == 1:
                out[0] = function(x[0], y[0])
            elif x.size == 1:
                first = x[0]
                for i in range(out.size):
                    out[i] = function(first, y[i])
            elif y.size == 1:
                second = y[0]
                for i in range(out.size):
                    out[i] = function(x[i], second)
            else:
                for i in range(out.size):
                    out[i] = function(x[i], y[i])

        return _create_kernel(loop, scalar, cost)

    return decorate


def ternary(cost: float) -> Callable[[Callable[[float, float, float], Any]], Kernel]:
    """Like `binary`, for three floats. Its loop is not vectorized."""

    def decorate(scalar: Callable[[float, float, float], Any]) -> Kernel:
        function = inline(scalar)

        def loop(out: Floats, x: Floats, y: Floats, z: Floats) -> None:
            for i in range(out.size):
                out[i] = function(get_broadcast_element(x, i), get_broadcast_element(y, i), get_broadcast_element(z, i))

        return _create_kernel(loop, scalar, cost)

    return decorate


def quaternary(cost: float) -> Callable[[Callable[[float, float, float, float], Any]], Kernel]:
    """Like `ternary`, for four floats."""

    def decorate(scalar: Callable[[float, float, float, float], Any]) -> Kernel:
        function = inline(scalar)

        def loop(out: Floats, w: Floats, x: Floats, y: Floats, z: Floats) -> None:
            for i in range(out.size):
                first, second = get_broadcast_element(w, i), get_broadcast_element(x, i)
                out[i] = function(first, second, get_broadcast_element(y, i), get_broadcast_element(z, i))

        return _create_kernel(loop, scalar, cost)

    return decorate
