"""Label selectors, with the API server's grammar and meaning."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kubeclient._errors import SelectorError
from kubeclient._objects.object import encode

# These are left for `re` to compile at their first use, which keeps the import cheap.
_NAME = r"[A-Za-z0-9](?:[-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}"
_VALUE = rf"(?:{_NAME})?"
_INTEGER = r"[-+]?[0-9]{1,19}"
_WORD = r"[^\s,()=!<>]"
_TERM = rf"""(?x)\s*(?:
    !\s*(?P<absent>{_WORD}+)
  | (?P<key>{_WORD}+)(?:
        \s*(?P<sign>==|!=|=|<|>)\s*(?P<value>{_WORD}*)
      | \s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\)
    )?
)\s*(?:,(?!\s*\Z)|\Z)"""
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class _Term(msgspec.Struct, forbid_unknown_fields=True):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None


# Strict, because a selector with a misspelt field would match everything.
class _Spec(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Term] | None = None


class _Requirement(msgspec.Struct, frozen=True):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not re.fullmatch(_KEY, self.key):
            raise SelectorError(f"{self.key!r} is not a valid label key")
        for value in self.values:
            if not re.fullmatch(_VALUE, value):
                raise SelectorError(f"{value!r} is not a valid label value")
        if self.operator in ("In", "NotIn"):
            valid, needs = bool(self.values), "at least one value"
        elif self.operator in ("Exists", "DoesNotExist"):
            valid, needs = not self.values, "no values"
        elif self.operator in ("Gt", "Lt"):
            valid = len(self.values) == 1 and bool(re.fullmatch(_INTEGER, min(self.values)))
            needs = "one integer"
        else:
            raise SelectorError(f"{self.operator!r} is not a selector operator")
        if not valid:
            raise SelectorError(f"the operator {self.operator} on {self.key!r} takes {needs}")

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not re.fullmatch(_INTEGER, value):
            return False
        bound = int(min(self.values))
        return int(value) > bound if self.operator == "Gt" else int(value) < bound

    def __str__(self) -> str:
        values = ",".join(sorted(self.values))
        single = len(self.values) == 1
        return {
            "In": f"{self.key}={values}" if single else f"{self.key} in ({values})",
            "NotIn": f"{self.key}!={values}" if single else f"{self.key} notin ({values})",
            "Exists": self.key,
            "DoesNotExist": f"!{self.key}",
            "Gt": f"{self.key}>{values}",
            "Lt": f"{self.key}<{values}",
        }[self.operator]


class Selector:
    """Requirements on labels that must all hold. `Selector()` matches everything.

    Keys and values are validated, so text from a user cannot add a requirement.
    """

    __slots__ = ("_requirements",)

    def __init__(self, requirements: Iterable[_Requirement] = ()) -> None:
        self._requirements = tuple(sorted(set(requirements), key=str))

    @classmethod
    def parse(cls, text: "str | Selector") -> "Selector":
        """Reads kubectl's `-l` form, such as `app in (web,api),!canary`."""
        if isinstance(text, Selector):
            return text
        requirements = []
        position = 0
        while text[position:].strip():
            term = re.compile(_TERM).match(text, position)
            if term is None:
                raise SelectorError(f"cannot read the selector {text!r} at {text[position:]!r}")
            requirements.append(_requirement(term))
            position = term.end()
        return cls(requirements)

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> "Selector":
        return cls.from_spec({"matchLabels": labels})

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any] | None) -> "Selector":
        """Reads the `matchLabels` and `matchExpressions` of a manifest."""
        try:
            read = msgspec.json.decode(encode(spec or {}), type=_Spec)
        except (msgspec.ValidationError, TypeError) as error:
            raise SelectorError(f"the selector is malformed: {error}") from None
        terms = [_Term(key, "In", [value]) for key, value in (read.match_labels or {}).items()]
        terms += read.match_expressions or ()
        return cls(_Requirement(t.key, t.operator, frozenset(t.values or ())) for t in terms)

    def to_spec(self) -> dict[str, Any]:
        """The form that manifests use."""
        spec: dict[str, Any] = {}
        for each in self._requirements:
            values = sorted(each.values)
            taken = each.key in spec.get("matchLabels", ())
            if each.operator == "In" and len(values) == 1 and not taken:
                spec.setdefault("matchLabels", {})[each.key] = values[0]
            else:
                term = {"key": each.key, "operator": each.operator}
                spec.setdefault("matchExpressions", []).append(
                    {**term, "values": values} if values else term
                )
        return spec

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self._requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self._requirements))

    def __repr__(self) -> str:
        return f"Selector.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Selector) and self._requirements == other._requirements

    def __hash__(self) -> int:
        return hash(self._requirements)


def _requirement(term: re.Match[str]) -> _Requirement:
    if term["absent"]:
        return _Requirement(term["absent"], "DoesNotExist")
    if term["sign"]:
        return _Requirement(term["key"], _OPERATORS[term["sign"]], frozenset([term["value"]]))
    if term["set"]:
        values = frozenset(value.strip() for value in term["values"].split(","))
        return _Requirement(term["key"], _OPERATORS[term["set"]], values)
    return _Requirement(term["key"], "Exists")


def field_equals(path: str, value: str) -> str:
    """A field selector for `path=value`, in which `value` stays text."""
    return path + "=" + re.sub(r"([\\,=])", r"\\\1", value)
