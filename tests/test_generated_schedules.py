"""Random schedules: each step is refused before any C exists, or leaves the result as it was."""

from collections import Counter

import pytest

from sparsec.schedule.step import STEPS
from support.bindings import Binding
from support.schedules import Trial
from support.seeds import for_seeds, reporting
from support.steps import DEVICE_WEIGHTS, WEIGHTS

pytestmark = [pytest.mark.shipped_flags, pytest.mark.slow]
SHARDS = 4
GPU_STEPS = {"bind", "atomic"}
CPU_STEPS = STEPS.keys() - GPU_STEPS


@pytest.mark.parametrize("shard", range(SHARDS))
def test_an_accepted_schedule_keeps_the_result(shard, long):
    proposed, accepted = Counter(), Counter()

    def check(seed):
        trial = Trial(seed)
        with reporting("schedules", seed, trial):
            trial.check()
        proposed.update(trial.proposed)
        accepted.update(trial.accepted)

    for_seeds(check, 750 if long else 6, shard, SHARDS)
    # Refusing everything would keep every result too.
    assert accepted.total() >= 0.3 * proposed.total(), f"accepted {accepted} of {proposed}"


def test_the_generator_knows_every_step():
    assert CPU_STEPS - WEIGHTS.keys() == set()
    assert GPU_STEPS - DEVICE_WEIGHTS.keys() == set()


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(CPU_STEPS))
def test_each_step_is_accepted_in_some_schedule_that_keeps_the_result(name, monkeypatch):
    """Some are accepted once in hundreds of trials at their usual weight, so a fixed sample may lack them."""
    monkeypatch.setitem(WEIGHTS, name, sum(WEIGHTS.values()))
    for trial in map(Trial, range(1000)):
        kernel = trial.grow()
        if trial.accepted[name]:
            print(trial)
            trial.case.check(kernel)
            return
    pytest.fail(f"{name} was always refused")


@pytest.mark.parametrize("shard", range(2))
def test_the_automatic_schedule_replays_to_the_same_source(shard, long):
    def check(seed):
        trial = Trial(seed)
        with reporting("schedules", seed, trial):
            trial.check_replay()

    for_seeds(check, 750 if long else 14, shard, 2)


def test_the_schedule_of_a_bound_kernel_replays_to_the_same_source(long):
    def check(seed):
        binding = Binding(seed)
        with reporting("bindings", seed, binding):
            binding.check_replay()

    for_seeds(check, 750 if long else 15, 1, 2)
