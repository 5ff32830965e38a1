"""Runs generated cases under AddressSanitizer and UBSan, with the C compiler's warnings as errors.

CC=clang python tests/support/sanitize.py expressions:0:200 corruptions:500:100 --jobs 2

Each argument is a kind of case, its first seed and a count. Thresholds are lowered, so that small cases
get the threads, vectors, prefetches and repacked operands of large ones.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from functools import cache, partial
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

WARNINGS = "-Wall -Wextra -Werror"
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
THRESHOLDS = {
    "schedule.auto.nests.WORTH_THREADS": 0,
    "schedule.auto.sums._LONG_SEGMENT": 2,
    "schedule.auto.sums._SHORT_SEGMENT": 1,
    "schedule.auto.prefetching._CACHED_BYTES": 0,
    "schedule.auto.prefetching._STREAMED_BYTES": 0,
    "schedule.auto.repacking._WORTH_REPACKING": 0,
    "schedule.auto.repacking._WORTH_SHARING": 0,
}
CONSTANTS = {"SC_THREAD_WORK": "1e-9", "SC_GALLOP_COST": "1", "SC_BUCKET_ENTRIES =": "3"}


def _environment(cache_folder):
    """The sanitizer's runtime has to be in the process before anything else, so Python starts anew."""
    compiler = os.environ.get("CC", "cc")

    def ask(flag):
        return subprocess.check_output([compiler, flag], text=True).strip()

    is_clang = "clang" in ask("--version")
    runtime = f"libclang_rt.asan-{platform.machine()}.so" if is_clang else "libasan.so"
    flags = [
        "-O1 -g1",
        WARNINGS,
        SANITIZERS,
        "-shared-libasan" * is_clang,
        os.environ.get("SPARSEC_CFLAGS", ""),
    ]
    return os.environ | {
        # Without the C++ library, the sanitizer cannot pass on the exceptions of SciPy's extensions.
        "LD_PRELOAD": " ".join(ask(f"-print-file-name={name}") for name in (runtime, "libstdc++.so.6")),
        # Python never frees everything; CountingPool checks the kernels for leaks.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:print_legend=0",
        "SPARSEC_CFLAGS": " ".join(flags),
        "SPARSEC_CACHE_DIR": cache_folder,
        "OMP_NUM_THREADS": "3",
        "OPENBLAS_NUM_THREADS": "1",
    }


def _lower_thresholds():
    from sparsec import resources

    for path, value in THRESHOLDS.items():
        module, _, name = f"sparsec.{path}".rpartition(".")
        assert hasattr(import_module(module), name), f"{path} is gone; update THRESHOLDS"
        setattr(import_module(module), name, value)
    headers = dict(resources.runtime_headers())
    for constant, value in CONSTANTS.items():
        (name,) = (name for name, text in headers.items() if re.search(rf"{constant} \d", text))
        headers[name] = re.sub(rf"{constant} \d+", f"{constant} {value}", headers[name])
    resources.runtime_headers = lambda: headers


class Starvation:
    """A program under the automatic schedule or a random one, whose allocations fail one by one."""

    def __init__(self, seed, kind=None):
        from support.rehearsals import case_of
        from support.schedules import Trial

        self.trial = Trial(seed, kind and case_of(kind, seed, plain_call=True))

    def check(self):
        from sparsec.backends.c import pool

        trial = self.trial
        kernel = trial.grow() if trial.rng.random() < 0.5 else trial.compile()
        pool.shared().check_starving(partial(trial.case.check, kernel))

    def __str__(self):
        return str(self.trial)


def _run(options):
    from sparsec.backends.c import pool
    from support import sweep
    from support.allocator import CountingPool
    from support.corruptions import Corruption
    from support.midsize import Midsize

    pool.shared = cache(CountingPool)
    if not options.shipped_thresholds:
        _lower_thresholds()
    sweep.SUBJECTS |= {"corruptions": Corruption, "starvation": Starvation, "midsize": Midsize}
    sweep.SUBJECTS["starved-loops"] = partial(Starvation, kind="loops")
    failures = 0
    for kind, start, count in (word.split(":") for word in options.slices):
        print(f"{kind}:", flush=True)
        seeds = range(int(start), int(start) + int(count))
        failures += sweep.sweep(kind, seeds, options.jobs, options.timeout, per_cause=3)
        sys.stdout.flush()
    return failures > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    kinds = "expressions, einsum, schedules, bindings, forms, recurrences, loops, scaled,\n"
    kinds += "corruptions, starvation, starved-loops or midsize"
    parser.add_argument("slices", nargs="+", metavar="KIND:START:COUNT", help=kinds)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one seed")
    parser.add_argument("--shipped-thresholds", action="store_true", help="schedule as a user's call would")
    parser.add_argument("--preloaded", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.preloaded:
        return _run(options)
    # A cache of its own, since its keys know nothing of the lowered thresholds.
    with tempfile.TemporaryDirectory(prefix="sparsec-sanitize-") as folder:
        return subprocess.call([sys.executable, *sys.argv, "--preloaded"], env=_environment(folder))


if __name__ == "__main__":
    sys.exit(main())
