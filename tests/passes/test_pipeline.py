"""The passes together: their list, the switch that prints them, and the verifier between them."""

import re
from functools import cache
from pathlib import Path

import pytest

from sparsec import passes, pipeline
from sparsec.cli.main import main
from sparsec.compilation import BEFORE_PASSES
from sparsec.ir import loops as ir
from sparsec.ir.loops import visit
from sparsec.ir.loops.printer import show_module, verify
from support.schedules import Trial
from support.seeds import for_seeds, reporting
from support.spread import SPMV, SPREAD, compilation

# The statements that only say what is wanted, by the pass that removes them.
REQUESTS = {
    "tails": ir.Tiles,
    "speculation": ir.Sum,
    "prefetch": ir.Prefetch,
    "memory": ir.Allocate | ir.Free | ir.Resource,
    "exits": ir.Check,
}


@cache
def compiled(name):
    return compilation(SPREAD[name]())


def assert_sound(stages):
    verify(stages.lowered.module)
    for module in stages.modules.values():
        verify(module)
    for name, request in REQUESTS.items():
        for module in (stages.modules[name], stages.module):
            assert not any(visit.contains(entry.body, request) for entry in module.entries), name


def test_every_pass_has_a_module_and_a_file_of_tests():
    listed = {name.replace("-", "_") for name in pipeline.LOOP_PASSES}
    modules = {path.stem for path in Path(passes.__file__).parent.glob("[!_]*.py")}
    tested = {path.stem.removeprefix("test_") for path in Path(__file__).parent.glob("test_*.py")}
    assert listed <= modules <= tested


def test_one_switch_prints_every_stage_in_order(capsys):
    def printed(stage):
        assert main([SPMV, "-f", "A=csr", "--stage", stage]) == 0
        return capsys.readouterr().out.strip()

    _, *parts = re.split(r"^==== (.*) ====$", printed("all"), flags=re.M)
    names, texts = parts[::2], [text.strip() for text in parts[1::2]]
    assert names == [*BEFORE_PASSES, *pipeline.LOOP_PASSES, "c"]
    assert texts == [printed(name) for name in names]


@pytest.mark.parametrize("name", SPREAD)
def test_every_stage_of_a_real_kernel_is_sound(name):
    assert_sound(compiled(name))


def test_every_pass_changes_one_of_those_kernels():
    idle = set(pipeline.LOOP_PASSES)
    for stages in map(compiled, SPREAD):
        listings = [show_module(module) for module in (stages.lowered.module, *stages.modules.values())]
        idle -= {name for n, name in enumerate(stages.modules) if listings[n] != listings[n + 1]}
    assert idle == set()


@pytest.mark.slow
def test_every_stage_of_a_generated_kernel_is_sound(long):
    def check(seed):
        trial = Trial(seed)
        with reporting("schedules", seed, trial):
            assert_sound(compilation(trial.compile()))
            assert_sound(compilation(trial.grow()))

    for_seeds(check, 300 if long else 6)
