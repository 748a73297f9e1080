import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_FENCED = re.compile(
    r"^(?P<fence> *`{3,})(?P<language>[\w-]*)[^\n`]*\n(?P<code>.*?)^(?P=fence) *$",
    re.DOTALL | re.MULTILINE,
)


def code_blocks(page, language):
    """Returns the fenced blocks in `language` of a page, named from the repository's root."""
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = [m["code"] for m in _FENCED.finditer(text) if m["language"] == language]
    assert blocks, f"{page} has no {language} block"
    return [textwrap.dedent(block) for block in blocks]
