"""Removes the code and markup that is not prose from Markdown and reStructuredText.

A removed line becomes blank, so every sentence of the result also occurs in the document.
"""

import re

# The directives whose body is prose.
_RST_PROSE_DIRECTIVE = re.compile(
    r"\.\. (?:(?P<admonition>attention|caution|danger|error|hint|important|note|tip|warning|seealso)"
    r"|admonition|topic|sidebar|only|container|glossary|deprecated|version(?:added|changed|removed)"
    r"|(?:\w+:)?(?:function|method|class|attribute|property|data|exception|option|envvar|confval))::"
)
# A directive, comment, link target or field, or the border of a grid table.
_RST_MARKUP = re.compile(r"\.\.(?: |$)|:[\w -]+:(?: |$)|\+[-=]{3}")
# A doctest or a simple table, which ends at a blank line.
_RST_PARAGRAPH_MARKUP = re.compile(r">>>|={2,}+ +={2}")
# An MDX statement, an image, or the definition of a link.
_MARKDOWN_MARKUP = re.compile(
    r"import .{1,200} from ['\"]|export (?:const|default|function) |\[?!\[|\[[^\]^]*]: "
)
# Under these, indented lines are not code: a list item, a definition, an admonition, a tab or a tag.
_MARKDOWN_CONTAINER = re.compile(r"(?:[-*+:]|\d{1,3}[.)])\s|!!!|\?\?\?|===|:::|<|\[\^")


def extract_rst_prose(text: str) -> str:
    lines = text.split("\n")
    # Lines that are indented more than this belong to a block that is removed.
    block_indent: int | None = None
    is_in_paragraph_markup = False
    for index, line in enumerate(lines):
        if not (content := line.strip()):
            is_in_paragraph_markup = False
            continue
        indent = _measure_indent(line)
        if block_indent is not None and indent > block_indent:
            lines[index] = ""
            continue
        block_indent = None
        is_in_paragraph_markup |= bool(_RST_PARAGRAPH_MARKUP.match(content))
        if directive := _RST_PROSE_DIRECTIVE.match(content):
            # The text after an admonition's name is prose. After any other, it is a signature or a title.
            lines[index] = f"\n{content[directive.end() :]}" if directive["admonition"] else ""
        elif is_in_paragraph_markup or _RST_MARKUP.match(content):
            lines[index], block_indent = "", indent
        elif content.endswith("::"):
            block_indent = indent
    return "\n".join(lines)


def extract_markdown_prose(text: str) -> str:
    """Return `text` without indented code and markup lines. Its fences stay, to be matched per section."""
    lines = text.split("\n")
    is_in_container, is_after_blank = False, True
    for index, line in enumerate(lines):
        if not (content := line.strip()):
            is_after_blank = True
            continue
        if not (indent := _measure_indent(line)) and is_after_blank:
            is_in_container = False
        is_code = (
            indent >= 4 and is_after_blank and not is_in_container and not content.startswith(("```", "~~~"))
        )
        if is_code or _MARKDOWN_MARKUP.match(content):
            lines[index] = ""
        else:
            is_in_container |= bool(_MARKDOWN_CONTAINER.match(content))
            is_after_blank = False
    return "\n".join(lines)


def _measure_indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))
