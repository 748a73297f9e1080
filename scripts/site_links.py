"""An MkDocs hook that copies into the site the files that pages link to outside docs/.

A link to an example then works both in the repository and on the site. A link to a missing file,
or to a folder, is left as it is, so that MkDocs reports it.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from mkdocs.utils import get_relative_url

_UPWARD_LINK = re.compile(r"\]\((\.\./[^)#]+)(?:#[^)]*)?\)")


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    docs = Path(config.docs_dir).resolve()

    def link_to_copy(link: re.Match[str]) -> str:
        target = ((docs / page.file.src_uri).parent / link[1]).resolve()
        if target.is_relative_to(docs) or not target.is_file():
            return link[0]
        # With this suffix a browser shows the file, and MkDocs does not take it for a page.
        copy = f"repository/{target.relative_to(docs.parent).as_posix()}.txt"
        if files.get_file_from_path(copy) is None:
            files.append(File.generated(config, copy, abs_src_path=str(target)))
        return f"]({get_relative_url(copy, page.file.src_uri)})"

    return _UPWARD_LINK.sub(link_to_copy, markdown)
