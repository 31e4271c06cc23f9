"""Arithmetic written outside ``I(...)``, where the operators of a formula mean something else."""

from collections.abc import Iterator
from typing import Any


def misread_arithmetic(text: str, context: dict[str, Any]) -> str | None:
    """Return what is wrong with an operator that can only have been meant as arithmetic."""
    from formulaic.parser import DefaultFormulaParser

    context = dict(context)  # the parser adds to it
    parser = DefaultFormulaParser()
    root = parser.get_ast_from_tokens(
        parser.get_tokens_from_formula(text, context=context), context=context
    )
    if any(_symbol(node) == "|" for node in _nodes(root)):
        return None
    has_response = _symbol(root) == "~" and len(root.args) == 2
    if has_response and (mistake := _in_response(root.args[0])):
        return mistake
    regressors = root.args[1] if has_response else root
    return next(filter(None, (_in_regressors(node, context) for node in _nodes(regressors))), None)


def _in_response(side: Any) -> str | None:
    if _has_dot(side):
        return None
    for node in _nodes(side):
        if _symbol(node) not in (None, "+", ":") or (_symbol(node) == "+" and _has_number(node)):
            return (
                f"left of the tilde, {_symbol(node)} is not arithmetic; put a computed response "
                "inside I(...), as in I(y - x), I(y / w) or I(y**2)"
            )
    return None


def _in_regressors(node: Any, context: dict[str, Any]) -> str | None:
    symbol = _symbol(node)
    if symbol not in ("**", "^", "*", ":", "/", "-") or len(node.args) != 2 or _has_dot(node):
        return None
    left, right = ([term for term in a.to_terms(context=context) if term.degree] for a in node.args)
    if symbol in ("**", "^") and len(left) == 1:
        return f"{symbol} crosses terms, and takes no power; for that, write I({left[0]}**2)"
    if symbol in ("*", ":") and len(left) == 1 and left == right:
        return f"{symbol} of a term with itself is that term; write I({left[0]}**2) for its square"
    if symbol == "/" and _has_number(node):
        return "/ nests terms and does not divide; write a ratio inside I(...), as in I(1 / x)"
    if symbol == "-" and right and set(left).isdisjoint(right):
        return (
            f"- removes a term, and there is no {right[0]} before it to remove; "
            "write a difference inside I(...), as in I(a - b)"
        )
    return None


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _nodes(root: Any) -> Iterator[Any]:
    pending = [root]  # a long sum is too deep for recursion
    while pending:
        yield (node := pending.pop())
        pending += getattr(node, "args", ())


def _has_dot(root: Any) -> bool:
    return any(_symbol(node) == "." for node in _nodes(root))


def _has_number(node: Any) -> bool:
    return any(_symbol(part) is None and part.kind.value == "value" for part in node.args)
