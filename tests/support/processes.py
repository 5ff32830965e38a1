"""Runs a script in a Python process of its own."""

import os
import subprocess
import sys
from functools import cache
from textwrap import dedent

from sparsec import resources

# Defines `running`: how many threads a process has, once those that build in the background are gone.
COUNTING_THREADS = """
import os, threading
builders, start = [], threading.Thread.start
threading.Thread.start = lambda thread: (start(thread), builders.append(thread))
def running():
    for builder in builders:
        builder.join()
        while os.path.exists(f"/proc/self/task/{builder.native_id}"):  # as it does just after its end
            pass
    return len(os.listdir("/proc/self/task"))
"""


def output_of(*parts, **environment):
    """What the script made of `parts` prints. An environment variable that is None is unset."""
    settings = {name: value for name, value in (os.environ | environment).items() if value is not None}
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(map(dedent, parts))],
        cwd=resources.PACKAGE.parent,
        env=settings,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()


@cache
def has_openmp():
    """Whether the compiler can build the exported C with threads."""
    from sparsec.backends.c import toolchain

    if toolchain.current().findings.compiler.is_zig:
        return False
    command = [*toolchain.current().command, "-fopenmp", "-x", "c", "-", "-o", os.devnull]
    source = "int omp_get_max_threads(void); int main(void) { return omp_get_max_threads(); }"
    return subprocess.run(command, input=source, text=True, capture_output=True).returncode == 0
