"""A griffe extension that spells out `**options: Unpack[...]` in the Python reference.

griffe's own `unpack_typeddict` leaves out the keys that a TypedDict inherits.
"""

from typing import Any

from griffe import ExprSubscript, Extension, Function, Parameter, ParameterKind


class SpellOutOptions(Extension):
    def on_function(self, *, func: Function, **_: Any) -> None:
        for signature in (func, *(func.overloads or ())):
            for parameter in list(signature.parameters):
                hint = parameter.annotation
                if isinstance(hint, ExprSubscript) and hint.canonical_path == "typing.Unpack":
                    del signature.parameters[parameter.name]
                    _add_keys(signature, hint.slice.canonical_path)


def _add_keys(function: Function, typed_dict: str) -> None:
    for key in function.modules_collection[typed_dict].attributes.values():
        function.parameters.add(
            Parameter(
                key.name, annotation=key.annotation, kind=ParameterKind.keyword_only, default="..."
            )
        )
        if function.docstring and key.docstring:
            function.docstring.value += f"\n\n- `{key.name}`: {key.docstring.value}"
