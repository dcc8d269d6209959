"""A test double of bisheng, which builds only the host's half of a kernel.

With -g it adds code for the cores that is nothing but a line table: `trap()` is at 0x40 of the entry, which is at 0x80.
DOUBLE_BUILDS names what goes wrong.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

FAULTS = {
    "unloadable": ["-Ddouble_launch=missing_function", "-Wl,-z,now"],
    "no tiling": ["-DAutofuseTiling=OtherTiling"],
    "no launch": ["-DAutofuseLaunch=OtherLaunch"],
}


def line_of(word, kernel):
    """Where the `#line` directives put the first line that holds a word."""
    file, number = "kernel.cpp", 1
    for line in kernel.splitlines():
        if directive := re.match(r'#line (\d+)(?: "(.*)")?', line):
            file, number = directive[2] or file, int(directive[1])
        elif word in line:
            return file, number
        else:
            number += 1
    return "kernel.cpp", 1


def device_code(kernel):
    entry, (file, line) = re.search(r"AICORE void (\w+)", kernel)[1], line_of("trap();", kernel)
    Path("device.s").write_text(
        f'.file 1 "kernel.cpp"\n.file 2 "{file}"\n.text\n.loc 1 1\nnop\n.org 0x80\n.globl {entry}\n'
        f".type {entry}, %function\n{entry}:\n.loc 1 2\nnop\n.org 0xc0\n.loc 2 {line}\nnop\n.org 0x100\n"
        f".size {entry}, 0x80\n"
    )
    subprocess.run(["as", "device.s", "-o", "device.o"], check=True)
    return 'asm(".pushsection __aicore_rel_binary,\\"a\\"\\n.incbin \\"device.o\\"\\n.popsection");\n'


def main(arguments):
    if arguments == ["--version"]:
        print("bisheng double 1.0")
        return 0
    fault, kernel = os.environ.get("DOUBLE_BUILDS", ""), Path("kernel.cpp").read_text()
    if fault == "error":
        place = "{}:{}".format(*line_of("TADDS", kernel))
        print(f"pto/TAddS.hpp:9:5: error: static assertion failed\n{place}:3: note: requested here", file=sys.stderr)
        return 1
    host = Path(next(word for word in arguments if word.endswith(".cpp"))).read_text()
    host = re.sub(r"(\w+)<<<(.*)>>>\(", r'Launch{"\1", \2}(\1,', host).replace(",);", ");")
    flags = [word for word in arguments if word.startswith(("-I", "-L", "-l", "-f", "-std", "-shared"))]
    output = arguments[arguments.index("-o") + 1]
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "host.cpp")
        source.write_text(host + (device_code(kernel) if "-g" in arguments else ""))
        return subprocess.call(["g++", source, "-I.", "-Wall", "-Werror", "-o", output, *flags, *FAULTS.get(fault, [])])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
