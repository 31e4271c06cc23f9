"""The Python code of one factor, compiled so that a fit can watch it and remember its parts."""

import ast
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

#: Names under which compiled code finds what it needs. No column can be spelt so in code.
CALL, NOTE, SUMMARIES, COUNT, BOOLEAN = "<call>", "<note>", "<summaries>", "<count>", "<boolean>"
COUNTS_SO_FAR, TRUTH = "<counts so far>", "<truth>"
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


class Use(NamedTuple):
    """One appearance of a name, and the texts of the parts that it lies ``within``.

    It is ``opaque`` under an attribute, an index or a loop, which can do anything with its rows.
    ``attribute`` is the "log" of ``np.log``. It is ``counted`` if only its length is taken.
    """

    name: str
    within: tuple[str, ...]
    opaque: bool
    attribute: str | None
    counted: bool


class Part(NamedTuple):
    """A piece of code that may turn out to be a summary, as ``x.mean()`` does."""

    text: str
    within: tuple[str, ...]
    uses: tuple[Use, ...]


class Expression(NamedTuple):
    """A factor of a formula: a column's name, or else Python code.

    ``names`` are all that it looks up, with "()" after each that it calls. ``computed`` are those
    that it uses other than as the first argument of ``C``.
    """

    text: str
    code: CodeType | None
    names: tuple[str, ...]
    computed: frozenset[str] = frozenset()
    uses: tuple[Use, ...] = ()
    parts: tuple[Part, ...] = ()

    def summarised(self, summaries: Container[str]) -> set[str]:
        """Return the outermost of its parts that are among the summaries."""
        return {p.text for p in self.parts if p.text in summaries and _runs(p, summaries)}

    def live_uses(self, summaries: Container[str]) -> list[Use]:
        """Return the uses that are still evaluated once the summaries are known."""
        return [use for use in self.uses if _runs(use, summaries)]

    def needs(self, summaries: Container[str]) -> set[str]:
        """Return the names and the summaries that later rows need."""
        return self.summarised(summaries) | {use.name for use in self.live_uses(summaries)}


def _runs(piece: Use | Part, summaries: Container[str]) -> bool:
    return not any(text in summaries for text in piece.within)


def compile_expression(text: str, legacy: bool) -> Expression:
    """Return the expression for a factor's code."""
    source = QUOTED.sub(lambda match: match[1] or f" Q({match[2]!r}) ", text)
    tree = ast.parse(source.strip(), mode="eval")
    rewriter = _Rewriter(tree, text, legacy)
    code = compile(ast.fix_missing_locations(rewriter.visit(tree)), "<formula>", "eval")
    uses, parts = tuple(rewriter.uses), tuple(rewriter.parts)
    names = tuple(dict.fromkeys(use.name for use in uses))
    return Expression(text, code, names, frozenset(rewriter.computed), uses, parts)


class _Rewriter(ast.NodeTransformer):
    """Makes quoted columns plain names, and sends calls through `CALL` with their own text.

    Functions get names of their own, so that a column may be called "C" or "scale". A part that
    is in `SUMMARIES` is not evaluated, and any other shows its value to `NOTE`.
    """

    def __init__(self, tree: ast.AST, text: str, legacy: bool) -> None:
        self._text, self._legacy = text, legacy
        self._bound = {n.target.id for n in ast.walk(tree) if isinstance(n, ast.NamedExpr)}
        # A remembered part is not run again, so code that assigns with := has none remembered.
        self._has_parts = not (legacy or self._bound)
        self._within: tuple[str, ...] = ()
        self._opaque = self._counted = False
        self.uses: list[Use] = []
        self.parts: list[Part] = []
        self.computed: set[str] = set()

    @contextmanager
    def _inside(self, **changes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        yield
        vars(self).update(before)

    def _look_up(self, name: str, *, computed: bool, attribute: str | None = None) -> ast.Name:
        if name not in self._bound:
            self.uses.append(Use(name, self._within, self._opaque, attribute, self._counted))
            self.computed.update([name] * computed)
        return _load(name)

    def _locals_in(self, node: ast.AST) -> list[str]:
        return sorted(self._bound & {n.id for n in ast.walk(node) if isinstance(n, ast.Name)})

    def _key(self, node: ast.expr) -> str:
        """Return a node's text, and its place too if that decides what its names mean."""
        if self._legacy or not self._locals_in(node):
            return ast.unparse(node)
        return f"{ast.unparse(node)} at {node.col_offset} of {self._text}"

    def visit(self, node: ast.AST) -> Any:
        is_part = isinstance(node, (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp))
        if not (is_part and self._has_parts and isinstance(node, ast.expr)) or _name_of(node):
            return super().visit(node)
        if (local := self._locals_in(node)) and not isinstance(node, ast.Call):
            # Code that uses a loop's variable may run once a row, so it is not watched for
            # summaries.
            return super().visit(node)
        key, first = ast.Constant(text := self._key(node)), len(self.uses)
        with self._inside(_within=(*self._within, text)):
            value = super().visit(node)
        self.parts.append(Part(text, self._within, tuple(self.uses[first:])))
        return ast.IfExp(
            ast.Compare(key, [ast.In()], [_load(SUMMARIES)]),
            ast.Subscript(_load(SUMMARIES), key, ast.Load()),
            ast.Call(_load(NOTE), [key, value, *map(_load, local)], []),
        )

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return node if node.id in self._bound else self._look_up(node.id, computed=True)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        with self._inside(_counted=self._counted or node.attr in ("size", "shape")):
            if (name := _name_of(node.value)) is not None:
                node.value = self._look_up(name, computed=True, attribute=node.attr)
                return node
            return self._visit_opaque(node)

    def _visit_opaque(self, node: ast.AST) -> ast.AST:
        with self._inside(_opaque=True):
            return self.generic_visit(node)

    visit_Subscript = visit_Starred = _visit_opaque

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        names = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        node.args = self.visit(node.args)
        with self._inside(_bound=self._bound | names, _opaque=True):
            node.body = self.visit(node.body)
        return node

    def _visit_loop(self, node: Any) -> ast.AST:
        targets = (name for loop in node.generators for name in ast.walk(loop.target))
        names = {name.id for name in targets if isinstance(name, ast.Name)}
        first = node.generators[0]
        with self._inside(_opaque=True):  # the first iterable cannot see the loop's own names
            outermost, first.iter = self.visit(first.iter), ast.Constant(None)
            with self._inside(_bound=self._bound | names):
                self.generic_visit(node)
        first.iter = outermost
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_loop

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        with self._inside(_opaque=self._opaque or isinstance(node.op, ast.MatMult)):
            self.generic_visit(node)
        if isinstance(node.op, (ast.BitAnd, ast.BitOr, ast.BitXor)) and not self._legacy:
            node.left, node.right = _as_truth(node.left), _as_truth(node.right)
        convert = {ast.Add: COUNT, ast.Sub: COUNT, ast.BitXor: BOOLEAN}.get(type(node.op))
        if convert and not self._legacy:
            node.left, node.right = (
                ast.Call(_load(convert), [a], []) for a in (node.left, node.right)
            )
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub) and not self._legacy:
            node.operand = ast.Call(_load(COUNT), [node.operand], [])
        elif isinstance(node.op, ast.Invert) and not self._legacy:
            node.operand = _as_truth(node.operand)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (column := _name_of(node)) is not None:
            return self._look_up(column, computed=True)
        text, called = ast.Constant(self._key(node)), _name_of(node.func)
        if called is None or called in self._bound:
            function = super().visit(node.func)  # a function is never a summary
        else:
            function = self._look_up(f"{called}()", computed=False)
        labels = _name_of(node.args[0]) if called == "C" and node.args else None
        arguments = [] if labels is None else [self._look_up(labels, computed=False)]
        with self._inside(
            _counted=self._counted or called == "len",
            _opaque=self._opaque or isinstance(node.func, ast.Lambda),
        ):
            arguments += map(self.visit, node.args[len(arguments) :])
        keywords = list(map(self.visit, node.keywords))
        return ast.Call(_load(CALL), [text, function, *arguments], keywords)


def _as_truth(operand: ast.expr) -> ast.Call:
    """Wrap an operand of a logical operator, to see whether working it out counts booleans."""
    return ast.Call(_load(TRUTH), [ast.Call(_load(COUNTS_SO_FAR), [], []), operand], [])


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _name_of(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None
