"""The keyword arguments that the verbs which write have in common."""

from typing import Literal, TypedDict

from kubeclient._cancel import Cancellation

FieldValidation = Literal["Ignore", "Warn", "Strict"]


class RequestOptions(TypedDict, total=False):
    timeout: float | None
    """In seconds. The default is the client's."""
    cancel: Cancellation | None
    """Ends the request from another thread."""


class ApplyOptions(RequestOptions, total=False):
    dry_run: bool
    """The server checks the write and answers, but stores nothing."""
    field_validation: FieldValidation | None
    """What the server does about a field that is unknown or repeated."""


class WriteOptions(ApplyOptions, total=False):
    field_manager: str | None
    """Who comes to own the fields. The default is the program's name."""
