"""Bytes to documents: YAML and JSON as kubectl reads them, within limits."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import yaml

from kubeinstall._errors import ManifestError
from kubeinstall._scalars import Scalar, as_json, as_key, resolve

MAX_DEPTH = 128
MAX_ALIAS_BYTES = 8 * 2**20

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES: dict[str, list[type]] = {
    "bool": [bool],
    "int": [int],
    "float": [int, float],
    "null": [type(None)],
}
# kubectl cuts a file at these lines and parses each part, so files can be joined as they are.
_SEPARATOR = re.compile(r"^\ufeff?---[ \t]*(?:#[^\r\n]*)?(\r?\n)\ufeff?", re.MULTILINE)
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
    """In YAML, where each element of a top-level `items` starts."""


class Parser:
    """The limit on aliases holds for all that one parser reads.

    Of PyYAML it takes only the events. Its loaders refuse an anchor that is defined again, merge
    in another order than kubectl, and have no limits.
    """

    def __init__(self) -> None:
        self._alias_bytes = 0
        self._events: Iterator[Any] = iter(())
        self._anchors: dict[str, Any] = {}
        self._item_lines: list[int] = []
        self._line = 1

    def parse(self, data: bytes, source: str) -> list[Document]:
        try:
            text = data.decode(json.detect_encoding(data))
            if text.lstrip().startswith("{"):
                return self._json_or_yaml(text)
            return list(self._yaml(text))
        except UnicodeDecodeError as error:
            problem = f"not valid {error.encoding.upper()}; save the file as UTF-8"
            line = error.object.count(b"\n", 0, error.start) + 1
        except json.JSONDecodeError as error:
            problem, line = f"invalid JSON: {error.msg}", error.lineno
        except yaml.reader.ReaderError as error:
            problem = f"YAML does not allow the character U+{error.character:04X}"
            line = text.partition(chr(error.character))[0].count("\n") + 1
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else self._line
            problem = _explain(error, text, line)
        except RecursionError:
            problem, line = _TOO_DEEP, self._line
        except ValueError as error:
            problem, line = str(error), self._line
        raise ManifestError(problem, source, line)

    def _json_or_yaml(self, text: str) -> list[Document]:
        try:
            return list(self._json(text))
        except json.JSONDecodeError as not_json:
            try:
                return list(self._yaml(text))
            except (ValueError, yaml.YAMLError):
                if text.lstrip("{ \t\r\n").startswith('"') and not _SEPARATOR.search(text):
                    raise not_json from None
                raise

    def _json(self, text: str) -> Iterator[Document]:
        """One value after another, as `jq` prints them."""
        self._line, start = 1, 0
        while start < len(text):
            end = start + 1
            if not text[start].isspace():
                value, end = json.JSONDecoder().raw_decode(text, start)
                yield Document(_copy(value, 0), self._line, [])
            self._line += text.count("\n", start, end)
            start = end

    def _yaml(self, text: str) -> Iterator[Document]:
        text = _SEPARATOR.sub(r"---\1", text.removesuffix("\n") + "\n")
        self._events = yaml.parse(text, Loader=yaml.CSafeLoader)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._item_lines = {}, []
                first, line = self._next(), self._line
                yield Document(as_json(self._value(first, 0)), line, self._item_lines)

    def _next(self) -> Any:
        event = next(self._events)
        self._line = event.start_mark.line + 1
        return event

    def _value(self, event: Any, depth: int, lines: list[int] | None = None) -> Any:
        value: Any
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif depth >= MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth + 1)
        else:
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                if lines is not None:
                    lines.append(self._line)
                value.append(as_json(self._value(item, depth + 1)))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _alias(self, name: str, depth: int) -> Any:
        if name not in self._anchors:
            raise ValueError(
                "this alias follows no complete anchor of its name in the document; "
                "quote a value that starts with *"
            )
        value = self._anchors[name]
        self._alias_bytes += len(msgspec.json.encode(value))
        if self._alias_bytes > MAX_ALIAS_BYTES:
            raise ValueError(f"aliases expand past the limit of {MAX_ALIAS_BYTES >> 20} MiB")
        return _copy(value, depth) if isinstance(value, dict | list) else value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = as_key(self._value(event, depth))
            lines = self._item_lines if depth == 1 and key == "items" else None
            value = as_json(self._value(self._next(), depth, lines))
            # As in kubectl, the last writer of a key wins, even when that is a merge.
            if key == "<<" and _is_merge(event):
                for each in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(each, dict):
                        raise ValueError("<< takes a mapping or a list of mappings")
                    mapping.update(each)
            else:
                mapping[key] = value
        return mapping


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


def _copy(value: Any, depth: int) -> Any:
    if isinstance(value, str):  # Go reads half a surrogate pair as U+FFFD.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if not isinstance(value, dict | list):
        return as_json(value)
    if depth >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list):
        return [_copy(each, depth + 1) for each in value]
    return {_copy(key, depth): _copy(each, depth + 1) for key, each in value.items()}


def _explain(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    """Not `str(error)`, which quotes the line: it may hold a Secret's data."""
    problem = f"invalid YAML: {error.problem}"
    if "nesting depth" in problem:  # The parser's own limit, met while it looks ahead.
        return _TOO_DEEP
    if error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    # The parser often stumbles a line or two after the cause.
    nearby = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
    hints = [hint for pattern, hint in _HINTS if re.search(pattern, nearby, re.MULTILINE)]
    return "; ".join([problem, *hints[:1]])
