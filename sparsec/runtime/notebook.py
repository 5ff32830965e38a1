"""How a kernel shows in a notebook."""

import html

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import CLexer


def as_html(title: str, source: str) -> str:
    """`title`, and below it the C `source` with its syntax highlighted."""
    code = highlight(source, CLexer(), HtmlFormatter(noclasses=True))
    return f"<p><code>{html.escape(title)}</code></p>{code}"
