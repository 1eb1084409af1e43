"""The executable examples of a Markdown page."""

import re


def read_code_blocks(page):
    """Return the language and dedented code of each fenced block in a page."""
    blocks = re.findall(r"^( *)```(.*)\n((?s:.*?))^\1```", page.read_text("utf-8"), re.M)
    return [(language, re.sub(f"(?m)^{indent}", "", code)) for indent, language, code in blocks]


def read_script(page, language):
    """Return a page's blocks in `language` as one script."""
    return "".join(code for name, code in read_code_blocks(page) if name == language)
