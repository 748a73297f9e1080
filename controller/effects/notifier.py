"""Posts the Events that notify to `--notify-url`, from a thread of its own."""

import queue
import re

import msgspec
import structlog

from controller.decision import Event
from controller.effects.http import NoAnswer, check_url, post
from kubeclient import Cancellation, Object

log = structlog.get_logger("controller")

_BACKLOG = 200
_RETRY_SECONDS = (1, 5, 25)
_LONGEST_TEXT = 1000
# In a code span Mattermost reads no markup and no mention. Slack still reads `<!channel>` there.
_AS_TEXT = str.maketrans({"`": "'", "<": "\u2039", ">": "\u203a"})


class Notifier:
    """Delays nobody. What does not fit its backlog, or is still unsent at a shutdown, is lost."""

    def __init__(self, url: str, stopping: Cancellation) -> None:
        self._url, self._stopping = check_url(url, "--notify-url"), stopping
        self._backlog: queue.SimpleQueue[dict[str, str] | None] = queue.SimpleQueue()

    def notify(self, obj: Object, event: Event) -> None:
        if self._backlog.qsize() >= _BACKLOG:
            log.warning("dropped a notification: the backlog is full", reason=event.reason)
        else:
            self._backlog.put(notice_of(obj, event))

    def send_notifications(self) -> None:
        self._stopping.on_cancel(lambda: self._backlog.put(None))
        while (notice := self._backlog.get()) and not self._stopping.cancelled:
            if why := self._send(msgspec.json.encode(notice)):
                log.warning("dropped a notification", reason=notice["reason"], error=why)

    def _send(self, body: bytes) -> str:
        """Returns why the last try failed, or ""."""
        for delay in (*_RETRY_SECONDS, None):
            try:
                code, _ = post(self._url, body, {"Content-Type": "application/json"})
                why = "" if 200 <= code < 300 else f"the receiver has answered with {code}"
                if code < 500 and code != 429:
                    break
            except NoAnswer as error:
                why = str(error)
            if delay is None or self._stopping.wait(delay):
                break
        return why


def notice_of(obj: Object, event: Event) -> dict[str, str]:
    message = re.sub(r"\s+", " ", event.message)[:_LONGEST_TEXT].translate(_AS_TEXT)
    return {
        "text": f"{obj.kind} `{obj.key}`: {event.reason}: `{message}`",
        "kind": obj.kind,
        "namespace": obj.namespace,
        "name": obj.name,
        "reason": event.reason,
        "severity": "Warning" if event.warning else "Normal",
        "message": event.message,
    }
