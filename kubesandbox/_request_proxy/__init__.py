"""An HTTPS proxy in front of the API server that understands requests."""

from ._http import Answer, Message, json_object, prefer_json
from ._proxy import RequestProxy
from ._requests import WRITE_VERBS, ProxiedRequest, is_set
from ._stream import Stream

__all__ = [
    "WRITE_VERBS",
    "Answer",
    "Message",
    "ProxiedRequest",
    "RequestProxy",
    "Stream",
    "is_set",
    "json_object",
    "prefer_json",
]
