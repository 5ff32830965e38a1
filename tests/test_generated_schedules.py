"""Random schedules: each step is refused before any C exists, or leaves the result as it was."""

from collections import Counter

import pytest

from support.schedules import Trial
from support.seeds import for_seeds, reporting

SHARDS = 4
STEPS = {
    "precompute", "convert", "split", "fuse", "reorder", "parallel", "vectorize", "unroll", "prefetch",
    "rfactor", "decompose_reduction", "blockize", "tensorize", "compute_at", "compute_inline",
    "compute_root", "compute_with", "cache_read", "cache_write", "double_buffer",
}  # fmt: skip


@pytest.mark.parametrize("shard", range(SHARDS))
def test_an_accepted_schedule_keeps_the_result(shard, long):
    proposed, accepted = Counter(), Counter()

    def check(seed):
        trial = Trial(seed)
        with reporting("schedules", seed, trial):
            trial.check()
        proposed.update(trial.proposed)
        accepted.update(trial.accepted)

    for_seeds(check, 750 if long else 9, shard, SHARDS)
    # Refusing everything would keep every result too.
    assert accepted.total() >= 0.3 * proposed.total(), f"accepted {accepted} of {proposed}"
    if long:
        assert set(accepted) == STEPS


@pytest.mark.parametrize("shard", range(2))
def test_the_automatic_schedule_replays_to_the_same_source(shard, long):
    def check(seed):
        trial = Trial(seed)
        with reporting("schedules", seed, trial):
            trial.check_replay()

    for_seeds(check, 750 if long else 20, shard, 2)
