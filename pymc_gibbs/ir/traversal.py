"""Traversals of a DAG. Each is iterative and visits a node once, so its cost is linear at any depth or sharing."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from pymc_gibbs.ir.expr import Expr

type GetChildren[Node] = Callable[[Node], Iterable[Node]]


def get_operands(x: Expr) -> Sequence[Expr]:
    return x.args


def walk(exprs: Iterable[Expr], get_children: GetChildren[Expr] = get_operands) -> Iterator[Expr]:
    """Yield each node once, in depth-first preorder."""
    seen, stack = set(), list(exprs)[::-1]
    while stack:
        x = stack.pop()
        if x not in seen:
            seen.add(x)
            yield x
            stack += list(get_children(x))[::-1]


def postorder(roots: Iterable[Any], get_children: GetChildren[Any] = get_operands) -> Iterator[Any]:
    """Yield each node once, after its children. `get_children` is called once for each node, when it is reached."""
    seen, stack = set(), [(None, iter(roots))]
    while stack:
        parent, children = stack[-1]
        for child in children:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(get_children(child))))
                break
        else:
            stack.pop()
            if stack:
                yield parent


def fold[Node, Result](
    roots: Sequence[Node], get_children: GetChildren[Node], combine: Callable[[Node, list[Result]], Result]
) -> list[Result]:
    """Evaluate a function from the leaves up.

    Parameters
    ----------
    roots : sequence of nodes
    get_children : callable
        From a node to those whose results it needs. They need not be its operands.
    combine : callable
        From a node and its children's results to its own. A result is released after its last use.

    Returns
    -------
    list
        The result of each root.
    """
    get_cached_children = functools.cache(lambda node: list(get_children(node)))
    order = list(postorder(roots, get_cached_children))
    use_counts = Counter([*roots, *(child for node in order for child in get_cached_children(node))])
    results: dict[Node, Result] = {}
    for node in order:
        children = get_cached_children(node)
        results[node] = combine(node, [results[child] for child in children])
        for child in children:
            use_counts[child] -= 1
            if not use_counts[child]:
                del results[child]
    return [results[root] for root in roots]


def cache_bottom_up[Result](
    get_children: GetChildren[Expr] = get_operands,
) -> Callable[[Callable[[Expr], Result]], Callable[[Expr], Result]]:
    """Return a decorator for a function that calls itself on a node's children, and whose result holds no `Expr`.

    The results are computed from the leaves up and kept while their nodes live, so the recursion is one level deep.
    """

    def decorate(function: Callable[[Expr], Result]) -> Callable[[Expr], Result]:
        cache: WeakKeyDictionary[Expr, Result] = WeakKeyDictionary()

        @functools.wraps(function)
        def get_result(x: Expr) -> Result:
            if x not in cache:
                for node in postorder([x], lambda y: (child for child in get_children(y) if child not in cache)):
                    cache[node] = function(node)
            return cache[x]

        return get_result

    return decorate


def create_substitution(replacements: Mapping[Any, Expr]) -> Callable[[Expr], Expr]:
    """Return a function that applies all `replacements` to an expression simultaneously, and simplifies the result."""
    results: dict[Expr, Expr] = dict(replacements)
    replaced_variables = frozenset().union(*(x.variables for x in replacements))

    def needs_rewrite(x: Expr) -> bool:
        return x not in results and not x.variables.isdisjoint(replaced_variables)

    def rewrite(root: Expr) -> Expr:
        for x in postorder(filter(needs_rewrite, [root]), lambda y: filter(needs_rewrite, y.args)):
            args = tuple(results.get(arg, arg) for arg in x.args)
            results[x] = x if args == x.args else x.op(*args, **x.data)
        return results.get(root, root)

    return rewrite
