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


def tutorial_files():
    """The text of each file that the tutorial has its reader write, by name."""
    files = {}
    for language in ("python", "dockerfile"):
        for block in code_blocks("docs/authors/tutorial.md", language):
            heading, _, code = block.partition("\n")
            name = heading.removeprefix("# ").partition(",")[0]
            files[name] = f"{files[name]}\n\n{code}" if name in files else code
    return files
