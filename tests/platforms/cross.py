"""Builds for macOS, with zig, every library that some programs load here. Nothing of that is run."""

import importlib.util
import struct
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import ziglang

import sparsec
from sparsec.backends.c import compiler, toolchain

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from inputs import Input
from workloads import WORKLOADS

TARGETS = {"aarch64-macos": ("apple_m1", 0x0100000C), "x86_64-macos": ("haswell", 0x01000007)}
MACH_O, SIGNATURE = 0xFEEDFACF, b"\xfa\xde\x0c\xc0"


def run_programs():
    for name in ("spmv", "spmm32", "spgemm", "attention"):
        sparsec.evaluate(WORKLOADS[name].program, WORKLOADS[name].operands(Input("power-law", 20_000)))
    for dtype in (np.float32, np.complex128):
        sparsec.evaluate("y[i] = sin(x[i]) * cos(x[i]) / 10 ** x[i]", x=np.ones(9, dtype), schedule="")
    sparsec.evaluate("while x > 1: x = x / 2", x=9.0)


def libraries():
    """The translation units of each, from a cache that must be empty."""
    with mock.patch.object(
        toolchain.Toolchain, "build", autospec=True, side_effect=toolchain.Toolchain.build
    ) as build:
        run_programs()
    return [(source, *support) for _, source, support in (call.args for call in build.call_args_list)]


def compiler_of_a_mac():
    module = importlib.util.module_from_spec(compiler.__spec__)
    with mock.patch.object(sys, "platform", "darwin"):
        compiler.__spec__.loader.exec_module(module)
    return module.Compiler


def check(tool, units, machine):
    with tempfile.TemporaryDirectory() as folder:
        files = [compiler.write(Path(folder, f"unit{n}.c"), unit) for n, unit in enumerate(units)]
        image = tool.link(files).read_bytes()
    assert struct.unpack_from("<II", image) == (MACH_O, machine)
    assert b"libSystem" in image, "macOS loads no library that is not linked to its own"
    assert SIGNATURE in image or "x86_64" in tool.command[3], "Apple's processors run only signed code"


def main():
    found, Compiler = libraries(), compiler_of_a_mac()
    assert any("sparsec_open_team" in units[0] for units in found), "the cache was not empty"
    flags = [flag for flag in toolchain.current().findings.compiler.flags if not flag.startswith("-m")]
    for target, (processor, machine) in TARGETS.items():
        command = (f"{ziglang.__path__[0]}/zig", "cc", "-target", target, f"-mcpu={processor}")
        for units in found:
            check(Compiler(command, (*flags, "-Wall", "-Werror")), units, machine)
        print(f"{target}: built {len(found)} libraries")


if __name__ == "__main__":
    main()
