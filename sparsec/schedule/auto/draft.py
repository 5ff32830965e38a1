"""A schedule that is being chosen. Rules propose steps, and the verifier has the last word."""

from dataclasses import dataclass

from sparsec.analysis.cost import Estimator
from sparsec.analysis.streaming import can_stream
from sparsec.errors import ScheduleError
from sparsec.ir.affine import label, numbered
from sparsec.ir.blocks.nodes import Loop, Site, loop_sites
from sparsec.ir.target import Target
from sparsec.schedule.apply import Scheduled
from sparsec.schedule.language import Schedule
from sparsec.schedule.state import State
from sparsec.tuning import Style

STEPS = Schedule()


@dataclass
class Draft:
    scheduled: Scheduled
    _estimator: Estimator
    target: Target
    style: Style

    @property
    def state(self) -> State:
        return self.scheduled.state

    @property
    def estimator(self) -> Estimator:
        return self._estimator.within(self.state.context)

    @property
    def newest(self) -> str:
        """The temporary that the latest step made."""
        return next(reversed(self.state.context.tensors))

    def attempt(self, steps: Schedule) -> bool:
        """Apply all of `steps`, or none if one is refused or an unsorted operand would have to be sorted."""
        scheduled = self.scheduled
        try:
            for step in steps._steps:
                scheduled = scheduled.then(step)
        except ScheduleError:
            return False
        raw = (name for name, tensor in self.state.context.tensors.items() if tensor.raw)
        if not all(can_stream(name, scheduled.analysis) for name in raw):
            return False
        self.scheduled = scheduled
        return True

    def halves(self, site: Site, loop: Loop) -> tuple[str, str]:
        """Names for the two parts of `loop`, which lies around the block at `site`."""
        taken = {
            label(other.loop.axis.name)
            for other in loop_sites(self.state.body)
            if other.path[0] == site.path[0]
        }
        return numbered(f"{label(loop.axis.name)}o", taken), numbered(f"{label(loop.axis.name)}i", taken)

    def work(self, site: Site) -> float:
        return self.estimator.points(site.block.value, site.block.indices)


def ref(site: Site, loop: Loop | str) -> str:
    """How a step names a loop around the block at `site`."""
    return f"{site.block.name}.{loop if isinstance(loop, str) else label(loop.axis.name)}"
