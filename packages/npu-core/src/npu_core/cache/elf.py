"""Just enough of ELF to tell a whole shared library from a damaged one."""

from __future__ import annotations

import struct

# Every host that torch supports here is 64-bit and little-endian.
_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<16xH14xQQ6xHHHHH")
_SEGMENT = struct.Struct("<I4xQ16xQ")
_SECTION = struct.Struct("<4xI16xQQ")
_SHARED_OBJECT, _DYNAMIC_SEGMENT, _STRING_TABLE, _NO_BITS = 3, 2, 3, 8
_BUILD_ID_NOTE = struct.pack("<I", 3) + b"GNU\0"


def is_whole_library(data: bytes) -> bool:
    """Whether `data` is a shared library that holds every part that its tables name."""
    if not data.startswith(_MAGIC):
        return False
    try:
        kind, segments_at, sections_at, segment_size, segment_count, section_size, section_count, names = (
            _HEADER.unpack_from(data)
        )
        segments = [_SEGMENT.unpack_from(data, segments_at + i * segment_size) for i in range(segment_count)]
        sections = [_SECTION.unpack_from(data, sections_at + i * section_size) for i in range(section_count)]
    except (struct.error, OverflowError):
        return False
    return (
        kind == _SHARED_OBJECT
        and sections_at + section_count * section_size <= len(data)
        and names < section_count
        and sections[names][0] == _STRING_TABLE
        and any(role == _DYNAMIC_SEGMENT for role, _, _ in segments)
        and all(start + size <= len(data) for _, start, size in segments)
        and all(start + size <= len(data) for role, start, size in sections if role != _NO_BITS)
    )


def build_id(data: bytes) -> str:
    """The hash that the linker wrote into a library, or nothing if it wrote none."""
    note = data.find(_BUILD_ID_NOTE) if data.startswith(_MAGIC) else -1
    if note < 0:
        return ""
    size = int.from_bytes(data[note - 4 : note], "little")
    start = note + len(_BUILD_ID_NOTE)
    return data[start : start + size].hex()
