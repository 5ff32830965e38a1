"""Makes zig's Windows build run under Wine 8: python mend_zig.py LINUX_ZIG WINDOWS_ZIG

It changes one name in the program's table of imports, from ntdll.dll to ntfix.dll, and builds that beside it.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

REPLACED = {
    "NtLockFile": "lock_file",
    "NtSetInformationFile": "set_information",
    "NtQueryAttributesFile": "query_attributes",
}


def build_library(builder, names, product):
    exports = (f"{name}={REPLACED.get(name, f'ntdll.{name}')}" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        definitions = Path(folder, "ntfix.def")
        definitions.write_text("\n".join(["EXPORTS", *exports, ""]))
        # Without a C library, which zig would take minutes to build.
        flags = ["-target", "x86_64-windows-gnu", "-O1", "-s", "-shared", "-nostdlib", "-fno-stack-protector"]
        headers = ["-isystem", builder.parent / "lib/libc/include/any-windows-any"]
        inputs = [Path(__file__).with_name("ntfix.c"), definitions, "-lkernel32", "-lntdll"]
        subprocess.run([builder, "cc", *flags, *headers, *inputs, "-o", product], check=True)


def main(builder, program):
    image = program.read_bytes()
    before, found, after = image.rpartition(b"ntdll.dll\0")
    if not found:
        raise SystemExit(f"{program} does not import ntdll.dll")
    # A few names that are no imports match too, which does no harm.
    names = {name.decode() for name in re.findall(rb"(?:Nt|Rtl|Ldr)[A-Z]\w+(?=\0)", image)}
    build_library(builder, sorted(names), program.with_name("ntfix.dll"))
    program.write_bytes(before + b"ntfix.dll\0" + after)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
