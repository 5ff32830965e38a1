"""A schedule step that takes back a `parallel`, a `vectorize` or an `unroll`."""

from dataclasses import replace

from sparsec import ScheduleError
from sparsec.schedule.arguments import LoopArg
from sparsec.schedule.state import State
from sparsec.schedule.step import step


@step()
def serial(state: State, loop: LoopArg) -> State:
    """Run the loop's iterations one after another."""
    site = state.loop(loop)
    if not site.loop.mode:
        raise ScheduleError(f"{loop} is serial already")
    return state.replacing(site, replace(site.loop, mode=""))
