"""Lets Hypothesis draw the seeds of generated cases, and says how to look into one that fails."""

from contextlib import contextmanager

from hypothesis import HealthCheck, Phase, given, settings, strategies as st


def for_seeds(check, count, shard=0, shards=1):
    """Call `check` on `count` seeds, the same on every run, that leave `shard` when divided by `shards`."""

    # A smaller seed is not a simpler case, so shrinking would only spend C compilations.
    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    # Bytes, because Hypothesis mixes the integers of the project's source into those that it draws,
    # and the cases would then change with every edit.
    @given(st.binary(min_size=3, max_size=3))
    def run(drawn):
        check(int.from_bytes(drawn) * shards + shard)

    run()


@contextmanager
def reporting(kind, seed, subject):
    try:
        yield
    except Exception as error:
        error.add_note(f"{subject}\nto see more: python tests/support/sweep.py {kind} --show {seed}")
        raise
