"""Random recurrences, loops, replacements and functions of slices: plain, bound and scheduled."""

import pytest

from support.rehearsals import FAMILIES, WAYS, rehearsal
from support.scaled import PROGRAMS, Scaled
from support.schedules import Trial
from support.seeds import for_seeds, reporting

pytestmark = [pytest.mark.shipped_flags, pytest.mark.slow]


@pytest.mark.parametrize("shard", range(len(WAYS)))
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_script_gives_the_reference_result(kind, shard, long):
    def check(seed):
        subject = rehearsal(kind, seed)
        with reporting(kind, seed, subject):
            subject.check()
            if isinstance(subject, Trial):
                subject.check_replay()

    for_seeds(check, 600 if long else 1, shard, len(WAYS))


def test_a_large_script_gives_the_result_of_the_plain_nest(long):
    for seed in range(6 * len(PROGRAMS)) if long else (3, 19):
        scaled = Scaled(seed)
        with reporting("scaled", seed, scaled):
            scaled.check()
