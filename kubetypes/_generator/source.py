"""A module's source. A schema's text gets into it only through `literal` and `_docstring`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kubetypes._generator.names import camel

_STANDARD = ("datetime", "typing")


@dataclass(frozen=True)
class Field:
    name: str
    json_name: str
    annotation: str
    #: Code for the default, or for a function that makes it. With neither, the field is required.
    default: str = ""
    factory: str = ""
    doc: str = ""


@dataclass(frozen=True)
class Class:
    name: str
    bases: str
    fields: list[Field]
    decorator: str = ""
    statement: str = ""
    doc: str = ""


@dataclass
class Module:
    doc: str
    #: A class that refers to itself needs annotations that are evaluated late.
    is_recursive: bool = False
    exports: list[str] = field(default_factory=list)
    classes: list[Class] = field(default_factory=list)
    _imports: dict[str, set[str]] = field(default_factory=dict)

    def use(self, module: str, name: str) -> str:
        self._imports.setdefault(module, set()).add(name)
        return name

    def render(self) -> str:
        body = "\n\n\n".join("\n".join(_class(each)).rstrip() for each in self.classes)
        lines = {
            module: f"from {module} import {', '.join(sorted(names, key=_import_order))}"
            for module, names in sorted(self._imports.items())
        }
        sections = [
            [_docstring(self.doc, "")],
            ["from __future__ import annotations"] if self.is_recursive else [],
            [line for module, line in lines.items() if module in _STANDARD],
            ["import msgspec"] if any(map(_needs_msgspec, self.classes)) else [],
            [line for module, line in lines.items() if module not in _STANDARD],
            [f"__all__ = {sorted(self.exports)}"] if self.exports else [],
        ]
        head = "\n\n".join("\n".join(section) for section in sections if section)
        return f"{head}\n\n\n{body}\n"


def literal(text: str) -> str:
    return f'"{_escaped(text)}"'


def _import_order(name: str) -> tuple[bool, bool, str]:
    return not name.isupper(), name[0].islower(), name.lower()


def _needs_msgspec(shape: Class) -> bool:
    return "msgspec." in shape.bases or any("msgspec." in _value(each) for each in shape.fields)


def _class(shape: Class) -> Iterator[str]:
    if shape.decorator:
        yield shape.decorator
    yield f"class {shape.name}({shape.bases}):"
    if shape.doc:
        yield _docstring(shape.doc, "    ") + "\n"
    if shape.statement:
        yield f"    {shape.statement}\n"
    for each in shape.fields:
        value = _value(each)
        yield f"    {each.name}: {each.annotation}" + (f" = {value}" if value else "")
        if each.doc:
            yield _docstring(each.doc, "    ") + "\n"
    if not (shape.doc or shape.statement or shape.fields):
        yield "    pass"


def _value(each: Field) -> str:
    name = "" if camel(each.name) == each.json_name else literal(each.json_name)
    if not (name or each.factory):
        return each.default
    given = {"default": each.default, "default_factory": each.factory, "name": name}
    return f"msgspec.field({', '.join(f'{key}={code}' for key, code in given.items() if code)})"


def _docstring(text: str, indent: str) -> str:
    first, *rest = (_escaped(line.rstrip()) for line in text.strip().split("\n"))
    later = "".join(f"\n{indent}{line}" if line else "\n" for line in rest)
    return f'{indent}"""{first}{later}' + (f'\n{indent}"""' if rest else '"""')


def _escaped(text: str) -> str:
    def escape(character: str) -> str:
        if character in '\\"':
            return f"\\{character}"
        return character if character.isprintable() else ascii(character)[1:-1]

    return "".join(map(escape, text))
