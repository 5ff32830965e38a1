"""How a kernel shows in a notebook."""

import html
from importlib import import_module
from importlib.util import find_spec

from sparsec.ir.abi import ENTRY_POINT


def as_html(title: str, source: str) -> str:
    """The entry point, with the runtime's helpers folded away above it."""
    start = source.rindex(f"int {ENTRY_POINT}(")
    helpers = f"<details><summary>Definitions</summary>{_highlighted(source[:start])}</details>"
    return f"<p><code>{html.escape(title)}</code></p>{helpers}{_highlighted(source[start:])}"


def _highlighted(code: str) -> str:
    if find_spec("pygments") is None:  # IPython depends on it, but other front ends may not
        return f"<pre>{html.escape(code)}</pre>"
    pygments, lexers, formatters = map(import_module, ("pygments", "pygments.lexers", "pygments.formatters"))
    return str(pygments.highlight(code, lexers.CLexer(), formatters.HtmlFormatter(noclasses=True)))
