"""An HTTPS proxy in front of the API server that understands requests."""

from ._http import Answer, Message
from ._proxy import RequestProxy
from ._requests import WRITE_VERBS, ProxiedRequest

__all__ = ["WRITE_VERBS", "Answer", "Message", "ProxiedRequest", "RequestProxy"]
