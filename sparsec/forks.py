"""Mends the state of a process that was forked."""

import os
from collections.abc import Callable


def after_fork(mend: Callable[[], object]) -> None:
    """Have each child call `mend`, on the systems that have `fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=mend)
