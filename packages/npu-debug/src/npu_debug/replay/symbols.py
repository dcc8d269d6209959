"""Turns a PC into a symbol and a line of the generated C++."""

from __future__ import annotations

import ctypes
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian.
_HEADER = struct.Struct("<40xQ10xHH")
_SECTION = struct.Struct("<4xI16xQQI")
_NAMED_SECTION, _NAMES_INDEX = struct.Struct("<I20xQQ"), struct.Struct("<62xH")
_SYMBOL = struct.Struct("<IB3xQQ")
_SYMBOL_TABLE, _FUNCTION = 2, 2


def symbol_at(library: Path, pc: int) -> str | None:
    """The function in a library's symbol table that holds a return address, as `name+0x1f`."""
    try:
        # A call that does not return may be a function's last instruction, so the address can be its end.
        found = next(
            ((name, start) for name, start, end in _functions(library.read_bytes()) if start < pc <= end), None
        )
    except (OSError, struct.error, IndexError, ValueError):
        return None
    return None if found is None else f"{_demangled(found[0])}+{pc - found[1]:#x}"


def generated_line(library: Path, pc: int) -> str:
    """The line of generated C++ that made the call, or why it is unknown. The sources lie beside `library`."""
    program = shutil.which("addr2line")
    if program is None:
        return "unknown, because addr2line (binutils) is not installed"
    command = [program, "--inlines", "--exe", str(library), hex(pc - 1)]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    # Innermost first. Lines of the simulator's headers come before the kernel's own.
    places = re.findall(r"^(.*):([1-9]\d*)", answer.stdout, re.MULTILINE)
    for file, number in places:
        source = library.with_name(Path(file).name)
        if source.suffix == ".cpp" and source.is_file():
            lines = source.read_text(encoding="utf-8", errors="replace").split("\n")
            return f"{source.name}:{number}: {''.join(lines[int(number) - 1 : int(number)]).strip()}"
    if places:
        return f"{Path(places[-1][0]).name}:{places[-1][1]}"
    return "unknown, because addr2line finds no line at this address"


def address_of(library: Path, function: str) -> int | None:
    """Where a function of a library starts."""
    return next((start for name, start, _ in _functions(library.read_bytes()) if name == function.encode()), None)


def section(data: bytes, name: bytes) -> bytes | None:
    """The content of a library's section."""
    try:
        table, entry_size, count = _HEADER.unpack_from(data)
        sections = [_NAMED_SECTION.unpack_from(data, table + index * entry_size) for index in range(count)]
        names = sections[_NAMES_INDEX.unpack_from(data)[0]][1]
    except (struct.error, IndexError, OverflowError):
        return None
    return next(
        (data[at : at + size] for title, at, size in sections if data.startswith(name + b"\0", names + title)), None
    )


def _functions(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    if not data.startswith(_MAGIC):
        return
    table, entry_size, count = _HEADER.unpack_from(data)
    sections = [_SECTION.unpack_from(data, table + index * entry_size) for index in range(count)]
    for kind, start, size, link in sections:
        if kind == _SYMBOL_TABLE:
            names = sections[link][1]
            for name, info, address, length in _SYMBOL.iter_unpack(data[start : start + size]):
                if info & 0xF == _FUNCTION:
                    yield data[names + name : data.index(0, names + name)], address, address + length


def _demangled(name: bytes) -> str:
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return name.decode(errors="replace")
    demangle.restype = ctypes.c_void_p
    address = demangle(name, None, None, None)
    text = ctypes.string_at(address) if address else name
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text.decode(errors="replace")
