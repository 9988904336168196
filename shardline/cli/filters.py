"""The filters that `--where` takes. They are parsed and interpreted here, and never run as Python."""

import ast
import fnmatch
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shardline.errors import UsageError
from shardline.shards.index import KEY
from shardline.shards.native import Array

LONGEST = 10_000

_EXAMPLE = """Write it like "cls in (1, 2) and npy.length < 512 and like(key, 'train/*')"."""
_STRING_OR_QUOTED_NAME = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`([^`]*)`""")
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply},
    **{ast.Div: np.true_divide, ast.FloorDiv: np.floor_divide, ast.Mod: np.mod},
}


class Filter:
    """A function for `Dataset.where`. A column of class numbers may be compared with one of the names in `classes`."""

    def __init__(self, text: str, classes: Sequence[str] = ()) -> None:
        self._text, self._classes, self._quoted = text, list(classes), dict[str, str]()
        if len(text) > LONGEST:
            raise self._refusal(f"is longer than {LONGEST:,} characters")
        try:
            self._tree = ast.parse(_STRING_OR_QUOTED_NAME.sub(self._unquote, text).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as cause:
            raise self._refusal(f"cannot be read ({getattr(cause, 'msg', 'too deep')})") from cause

    def __call__(self, columns: Mapping[str, Array]) -> Array:
        try:
            with np.errstate(all="ignore"):
                return self._mask(self._tree, columns)
        except (RecursionError, OverflowError) as cause:
            raise self._refusal("is too deep, or has too large a number") from cause

    def _unquote(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        self._quoted[stand_in := f"__quoted{len(self._quoted)}"] = match[2]
        return f" {stand_in} "

    def _mask(self, node: ast.expr, columns: Mapping[str, Array]) -> Array:
        match node:
            case ast.BoolOp(op, parts):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return join.reduce([self._mask(part, columns) for part in parts])
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._mask(operand, columns)
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return np.logical_and.reduce([self._compare(*pair, columns) for pair in pairs])
            case ast.Call(ast.Name("like"), [subject, ast.Constant(str(pattern))], []):
                values, matches = self._column(subject, columns), re.compile(fnmatch.translate(pattern)).match
                if not _is_text(values) and not _missing(values).all():
                    raise self._refusal("gives like() no column of text")
                return np.array([isinstance(text, str) and bool(matches(text)) for text in values.tolist()])
        values = self._column(node, columns)
        if not all(isinstance(value, bool) for value in values[~_missing(values)][:1].tolist()):
            raise self._refusal("has a part that is neither true nor false")
        return np.equal(values, True)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr, columns: Mapping[str, Array]) -> Array:
        match op, right:
            case ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq(), ast.Constant(None):
                return _missing(self._column(left, columns)) == isinstance(op, ast.Is | ast.Eq)
            case ast.In() | ast.NotIn(), ast.Tuple(options) | ast.List(options) | ast.Set(options):
                found = np.zeros(len(self._column(left, columns)), bool)
                for option in options:
                    found |= self._compare(left, ast.Eq(), option, columns)
                return found == isinstance(op, ast.In)
        if type(op) not in _OPERATORS:
            raise self._refusal("needs a list after `in`, and None after `is`")
        sides = self._value(left, columns), self._value(right, columns)
        if not any(side.ndim for side in sides):
            raise self._refusal("has a comparison with no column")
        first, second = np.broadcast_arrays(self._numbered(*sides), self._numbered(*sides[::-1]))
        known, found = ~(_missing(first) | _missing(second)), np.full(len(first), isinstance(op, ast.NotEq))
        if known.any():
            if _is_text(first) != _is_text(second):
                raise self._refusal("compares text with a number")
            found[known] = _OPERATORS[type(op)](first[known], second[known])
        return found

    def _numbered(self, value: Array, other: Array) -> Array:
        if value.ndim or not _is_text(value) or _is_text(other) or value.item() not in self._classes:
            return value
        return np.array(self._classes.index(value.item()))

    def _column(self, node: ast.expr, columns: Mapping[str, Array]) -> Array:
        if not (values := self._value(node, columns)).ndim:
            raise self._refusal("has a constant where it needs a column")
        return values

    def _value(self, node: ast.expr, columns: Mapping[str, Array]) -> Array:
        match node:
            case ast.Constant(int() | float() | str() as value):
                return np.array(value, "T" if isinstance(value, str) else type(value))
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(ast.BinOp(ast.Constant(0), ast.Sub(), operand), columns)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                sides = self._value(left, columns), self._value(right, columns)
                if any(side.dtype.kind not in "iuf" for side in sides):
                    raise self._refusal("does arithmetic on what is not a number")
                return np.asarray(_OPERATORS[type(op)](*sides))
        name = self._name(node)
        if name.endswith(".shape") and name in columns:
            raise self._refusal(f"names {name}, which holds lists")
        return columns[KEY if name == "key" and name not in columns else name]

    def _name(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self._quoted.get(name, name)
            case ast.Attribute(owner, name):
                return f"{self._name(owner)}.{name}"
        raise self._refusal(f"cannot hold {ast.unparse(node)!r:.60}")

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(f"the filter {self._text!r:.100} {cause}", _EXAMPLE)


def _is_text(values: Array) -> bool:
    return values.dtype.kind == "T"


def _missing(values: Array) -> Array:
    if values.dtype.kind == "f":
        return np.isnan(values)
    if values.dtype.kind == "O" or hasattr(values.dtype, "na_object"):
        return np.array([value is None for value in values.tolist()], bool)
    return np.zeros(len(values), bool)
