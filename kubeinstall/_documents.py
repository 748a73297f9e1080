"""Text to documents: YAML and JSON as kubectl reads them, within limits."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import yaml

from kubeinstall._errors import ManifestError
from kubeinstall._scalars import Scalar, as_json, as_key, resolve

MAX_DEPTH = 128
MAX_ALIAS_BYTES = 8 * 2**20

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "null": (type(None),),
}
# kubectl cuts a file at these lines before it parses, so what follows may start with a BOM.
_SEPARATOR = re.compile(r"^\ufeff?---[ \t]*(?:#[^\r\n]*)?(\r?\n)\ufeff?", re.MULTILINE)
_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPACE = re.compile(r"\s*")
_PUNCTUATION = re.compile(r"[\s,:]*")
_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    ("\xa0", "replace the no-break spaces near here with plain ones"),
    (r"^```", "remove the Markdown fence"),
    (r"^\s*//", "// starts no comment, in JSON or in YAML"),
)


class Document(NamedTuple):
    value: Any
    line: int
    item_lines: list[int]
    """Where each element of a top-level `items` starts, as far as that is known."""


class Parser:
    """The limit on aliases holds for all that one parser reads."""

    def __init__(self) -> None:
        self._alias_bytes = 0

    def parse(self, text: str, source: str) -> list[Document]:
        if not text.lstrip().startswith("{"):
            return list(self._yaml(text, source))
        try:
            return list(_json(text, source))
        except json.JSONDecodeError as error:
            as_json_error = ManifestError(f"invalid JSON: {error.msg}", source, error.lineno)
        try:
            return list(self._yaml(text, source))
        except ManifestError:
            if re.match(r'\s*\{\s*"', text) and not _SEPARATOR.search(text):
                raise as_json_error from None
            raise

    def _yaml(self, text: str, source: str) -> Iterator[Document]:
        if found := _UNPRINTABLE.search(text):
            hint = "; UTF-16 needs a byte order mark" if found[0] == "\0" else ""
            problem = f"YAML does not allow the character U+{ord(found[0]):04X}{hint}"
            raise ManifestError(problem, source, text.count("\n", 0, found.start()) + 1)
        text = _SEPARATOR.sub(r"---\1", text if text.endswith("\n") else text + "\n")
        builder = _Builder(yaml.parse(text, Loader=_LOADER), MAX_ALIAS_BYTES - self._alias_bytes)
        try:
            yield from builder.documents()
        except yaml.MarkedYAMLError as error:
            # Not str(error), which quotes the line: it may hold a Secret's data.
            problem = f"invalid YAML: {error.problem}"
            if error.context and error.context_mark:
                problem += f" ({error.context} from line {error.context_mark.line + 1})"
            line = error.problem_mark.line + 1 if error.problem_mark else builder.line
            problem += _hint(text, line)
            if "nesting depth" in problem:  # The parser's own limit, met while it looks ahead.
                problem = _TOO_DEEP
            raise ManifestError(problem, source, line) from None
        except (ValueError, yaml.YAMLError) as error:
            raise ManifestError(str(error), source, builder.line) from None
        self._alias_bytes += builder.alias_bytes


def _hint(text: str, line: int) -> str:
    """The likely cause of a syntax error. The parser often stumbles a line or two after it."""
    nearby = text.split("\n", line)[max(line - 3, 0) : line]
    for pattern, hint in _HINTS:
        if any(re.search(pattern, each) for each in nearby):
            return f"; {hint}"
    return ""


@dataclass(slots=True)
class _Node:
    value: Any
    size: int
    """Roughly its length as JSON, with aliases expanded."""
    height: int = 0


class _Builder:
    """Builds values from the parser's events, so that a limit stops the parser too."""

    def __init__(self, events: Iterator[Any], alias_allowance: int) -> None:
        self._events = events
        self._allowance = alias_allowance
        self._anchors: dict[str, _Node] = {}
        self._item_lines: list[int] = []
        self.alias_bytes = 0
        self.line = 1

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._item_lines = {}, []
                first = self._next()
                line = self.line
                value = self._value(first, 0).value
                if self._anchors:  # Aliases share their values until here.
                    value = msgspec.json.decode(msgspec.json.encode(value))
                yield Document(value, line, self._item_lines)

    def _next(self) -> Any:
        event = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def _value(self, event: Any, depth: int, lines: list[int] | None = None) -> _Node:
        node = self._node(event, depth, lines)
        return _Node(as_json(node.value), node.size) if isinstance(node.value, float) else node

    def _node(self, event: Any, depth: int, lines: list[int] | None = None) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", depth)
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event), len(event.value) + 4)
        elif depth >= MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(depth + 1, lines)
        else:
            node = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str, depth: int) -> _Node:
        if (node := self._anchors.get(name)) is None:
            raise ValueError(
                "this alias follows no complete anchor of its name in the document; "
                "quote a value that starts with *"
            )
        self.alias_bytes += node.size
        if self.alias_bytes > self._allowance:
            raise ValueError(f"aliases expand past the limit of {MAX_ALIAS_BYTES >> 20} MiB")
        if depth + node.height > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        return node

    def _sequence(self, depth: int, lines: list[int] | None) -> _Node:
        node = _Node([], 4, 1)
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            if lines is not None:
                lines.append(self.line)
            child = self._value(event, depth)
            node.value.append(child.value)
            node.size += child.size
            node.height = max(node.height, child.height + 1)
        return node

    def _mapping(self, depth: int) -> _Node:
        node = _Node({}, 4, 1)
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            found = self._node(event, depth).value
            if isinstance(found, dict):
                raise ValueError("a mapping cannot be a key; is this a template, not yet rendered?")
            key = as_key(found)
            lines = self._item_lines if depth == 1 and key == "items" else None
            child = self._value(self._next(), depth, lines)
            # As in kubectl, the last writer of a key wins, even when that is a merge.
            if key == "<<" and _is_merge(event):
                merged = child.value if isinstance(child.value, list) else [child.value]
                if not all(isinstance(each, dict) for each in merged):
                    raise ValueError("<< takes a mapping or a list of mappings")
                for each in reversed(merged):
                    node.value.update(each)
            else:
                node.value[key] = child.value
            node.size += len(key) + child.size
            node.height = max(node.height, child.height + 1)
        return node


def _is_merge(key: Any) -> bool:
    return isinstance(key, yaml.ScalarEvent) and (key.implicit[0] or key.tag == f"{_TAG}merge")


def _scalar(event: Any) -> Scalar:
    text: str = event.value
    if event.tag is None:
        return text if event.style else resolve(text)
    tag = event.tag.removeprefix(_TAG)
    if tag == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode()
        except ValueError:
            raise ValueError("a !!binary value must be UTF-8 text in base64") from None
    if tag not in _TAGGED_TYPES:
        return text
    if type(value := resolve(text)) not in _TAGGED_TYPES[tag]:
        raise ValueError(f"this value is not a !!{tag}")
    return value


def _json(text: str, source: str) -> Iterator[Document]:
    """One value after another, as `jq` prints them."""
    decoder = json.JSONDecoder()
    start, end, line = 0, 0, 1
    while (position := _skip(_SPACE, text, end)) < len(text):
        line += text.count("\n", start, position)
        start = position
        try:
            raw, end = decoder.raw_decode(text, start)
            value = _tidy(raw, 0)
        except json.JSONDecodeError:
            raise
        except RecursionError:
            raise ManifestError(_TOO_DEEP, source, line) from None
        except ValueError as error:
            raise ManifestError(str(error), source, line) from None
        listed = isinstance(value, dict) and isinstance(value.get("items"), list)
        yield Document(value, line, _json_item_lines(decoder, text, start, line) if listed else [])


def _tidy(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if not isinstance(value, dict | list):
        return as_json(value)
    if depth >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list):
        return [_tidy(each, depth + 1) for each in value]
    return {_tidy(key, depth): _tidy(each, depth + 1) for key, each in value.items()}


def _json_item_lines(decoder: json.JSONDecoder, text: str, start: int, line: int) -> list[int]:
    """Walks an object that is known to be well formed and to have a list under `items`."""
    position = start + 1
    while True:
        key, position = decoder.raw_decode(text, _skip(_PUNCTUATION, text, position))
        position = _skip(_PUNCTUATION, text, position)
        if key == "items" and text[position] == "[":
            break
        _, position = decoder.raw_decode(text, position)
    lines = []
    position += 1
    while text[position := _skip(_PUNCTUATION, text, position)] != "]":
        line += text.count("\n", start, position)
        lines.append(line)
        start = position
        _, position = decoder.raw_decode(text, position)
    return lines


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position
