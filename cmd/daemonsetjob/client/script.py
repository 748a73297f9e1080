"""Reads the file that `--script` names."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path

#: Every Job and every Pod carries a copy.
LONGEST_SCRIPT = 64 * 1024


def read_script(path: str) -> str:
    """It is never changed, so what a shell would misread raises `ValueError`."""
    if path == "-" and sys.stdin is None:
        raise ValueError("--script -: standard input is closed")
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
        data = file.read(LONGEST_SCRIPT + 1)
    if len(data) > LONGEST_SCRIPT:
        raise ValueError(f"--script {path}: is over {LONGEST_SCRIPT} bytes; put it in an image")
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"--script {path}: line {number} is not UTF-8; save it as that") from None
    if problem := _problem(text):
        raise ValueError(f"--script {path}: {problem}")
    return text


def interpreter(script: str) -> list[str]:
    """As Linux reads `#!`: a program, and the rest of the line as one argument."""
    first = script.partition("\n")[0]
    return (first.startswith("#!") and first[2:].strip().split(maxsplit=1)) or ["sh"]


def _problem(text: str) -> str:
    if "\0" in text:
        return "has NUL bytes, as a program or UTF-16 has; save it as UTF-8 text"
    if text.startswith("\ufeff"):
        return "begins with a byte order mark; save it as UTF-8 without one, or run dos2unix on it"
    if found := re.search(r"\r$", text, re.MULTILINE):
        number = text.count("\n", 0, found.start()) + 1
        return (
            f"line {number} ends in a carriage return, as on Windows; "
            "save it with LF line endings, or run dos2unix on it"
        )
    return "" if text.strip() else "is empty"
