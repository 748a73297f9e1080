"""What an unquoted YAML scalar means to kubectl, and writing YAML that means the same to all.

kubectl follows neither YAML 1.1 nor 1.2: it has `yes` and `0644`, but no dates and no base 60.
"""

import math
import re
import struct
from collections.abc import Mapping
from decimal import Decimal

import yaml

Scalar = str | int | float | bool | None


def _spellings(*words: str) -> list[str]:
    return [form for word in words for form in (word, word.capitalize(), word.upper())]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_spellings("y", "yes", "true", "on"), True),
    **dict.fromkeys(_spellings("n", "no", "false", "off"), False),
    **dict.fromkeys(["", "~", *_spellings("null")]),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
    **{f"{s}.{word}": float(f"{s}inf") for s in ("", "+", "-") for word in _spellings("inf")},
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(0[0-7]*)|[1-9][0-9]{,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_INNER_UNDERSCORE = re.compile(r"(?<=[0-9])_(?=[0-9])")


def resolve(text: str) -> Scalar:
    """The value of a scalar that has no quotes and no tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = _INNER_UNDERSCORE.sub("", text) if text[0] == "." else text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if found[2] else 0)
        if -(2**63) <= integer < (2**63 if digits[0] == "+" else 2**64):
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def as_json(value: Scalar) -> Scalar:
    """kubectl goes by way of JSON, where 2.0 is written 2 and so fits an integer field."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("JSON has no infinity and no NaN; quote the value to make it text")
        if value.is_integer() and abs(value) < 2**63:
            return int(Decimal(repr(value)))
    return value


def as_key(value: object) -> str:
    """JSON's keys are strings, so `on:` becomes "true" and `0x10:` becomes "16"."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float) and abs(value) < 1e38:
        return _shortest_single(value)
    if isinstance(value, dict):
        raise ValueError("a mapping cannot be a key; is this a template, not yet rendered?")
    raise ValueError("this key is not a string, a number or a boolean; quote it")


def _shortest_single(value: float) -> str:
    single = struct.pack("f", value)
    (exact,) = struct.unpack("f", single)
    texts = (f"{exact:.{digits}e}" for digits in range(9))
    text = next(text for text in texts if struct.pack("f", float(text)) == single)
    return f"{Decimal(text):f}" if -4 <= int(text.partition("e")[2]) < 6 else text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    # PyYAML adds quotes of its own for what YAML 1.1 would misread.
    style = None
    if re.search("[\x85\u2028\u2029]", text) or not isinstance(resolve(text), str):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_other(dumper: _Dumper, value: object) -> yaml.Node:
    if isinstance(value, Mapping):
        return dumper.represent_dict(dict(value))
    if isinstance(value, str):
        return _represent_text(dumper, str.__str__(value))
    raise TypeError(f"a {type(value).__name__} cannot be written as YAML")


_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(object, _represent_other)


def dump_yaml(obj: object) -> str:
    """One YAML document, in the keys' own order, that kubectl and our reader read back as `obj`."""
    return yaml.dump(obj, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
