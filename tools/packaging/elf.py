"""Reads and edits the dynamic-linking tables of x86-64 ELF files. No edit moves a byte."""

from collections.abc import Iterator, Mapping
from struct import Struct
from typing import NamedTuple

_MAGIC = b"\x7fELF"
_HEADER = Struct("<4xBB12xH20xQ12xH2x")  # Class, byte order, machine, e_shoff, e_shnum.
_X86_64 = (2, 1, 62)
_SECTION = Struct("<4xI16xQQII16x")
_DYNAMIC = Struct("<qQ")
_VERDEF = Struct("<12xII")  # vd_aux, vd_next.
_VERNEED = Struct("<2xH4xII")  # vn_cnt, vn_aux, vn_next.
_WORD = Struct("<I")
_SYMBOL_SIZE, _SYMBOL_INFO = 24, 4

_SHT_DYNAMIC, _SHT_DYNSYM, _SHT_VERDEF, _SHT_VERNEED = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE
_DT_NULL, _DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 0, 1, 14, 15, 29
_STB_WEAK, _STB_GNU_UNIQUE = 2, 10


class _Section(NamedTuple):
    type: int
    offset: int
    size: int
    link: int
    info: int


class _Version(NamedTuple):
    name: str
    name_offset: int
    hash_offset: int


def is_elf(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def _hash(name: str) -> int:
    """The System V ABI's hash, which the loader compares before it compares a version's name."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ ((value >> 24) & 0xF0)) & 0x0FFFFFFF
    return value


class Elf:
    """A program or shared library in memory. Raises ValueError if `data` is not one for x86-64."""

    def __init__(self, data: bytes) -> None:
        if not is_elf(data) or len(data) < _HEADER.size:
            raise ValueError("it is not an ELF file")
        *kind, table, count = _HEADER.unpack_from(data)
        if tuple(kind) != _X86_64:
            raise ValueError("it is not for x86-64")
        if count == 0 or table + count * _SECTION.size > len(data):
            raise ValueError("its section table is missing or cut short")
        self.data = bytearray(data)
        self._sections = [
            _Section(*_SECTION.unpack_from(data, table + index * _SECTION.size))
            for index in range(count)
        ]

    def soname(self) -> str:
        """Empty if it has none."""
        return "".join(self._dynamic_strings(_DT_SONAME))

    def needed(self) -> list[str]:
        return self._dynamic_strings(_DT_NEEDED)

    def search_path(self) -> list[str]:
        """The folders in RPATH and RUNPATH."""
        paths = self._dynamic_strings(_DT_RPATH) + self._dynamic_strings(_DT_RUNPATH)
        return [folder for path in paths for folder in path.split(":")]

    def needed_versions(self) -> set[str]:
        """Symbol versions that other files must define, such as "GLIBC_2.34"."""
        return {version.name for version in self._needed_versions()}

    def weaken_unique_symbols(self) -> int:
        """Makes each STB_GNU_UNIQUE dynamic symbol STB_WEAK, and returns how many there were."""
        count = 0
        for table in self._find(_SHT_DYNSYM):
            for at in range(table.offset + _SYMBOL_INFO, table.offset + table.size, _SYMBOL_SIZE):
                if self.data[at] >> 4 == _STB_GNU_UNIQUE:
                    self.data[at] = _STB_WEAK << 4 | self.data[at] & 0xF
                    count += 1
        return count

    def rename_versions(self, prefixes: Mapping[str, str]) -> None:
        """Replaces the start of defined and needed versions' names, with text of equal length."""
        if any(len(old) != len(new) for old, new in prefixes.items()):
            raise ValueError("a version's name must keep its length")
        # Listed first, as entries may share a name.
        for version in [*self._defined_versions(), *self._needed_versions()]:
            for old, new in prefixes.items():
                if version.name.startswith(old):
                    self.data[version.name_offset : version.name_offset + len(new)] = new.encode()
                    renamed = new + version.name.removeprefix(old)
                    _WORD.pack_into(self.data, version.hash_offset, _hash(renamed))

    def _find(self, section_type: int) -> list[_Section]:
        return [section for section in self._sections if section.type == section_type]

    def _word(self, offset: int) -> int:
        return int(_WORD.unpack_from(self.data, offset)[0])

    def _string(self, offset: int) -> str:
        return self.data[offset : self.data.index(0, offset)].decode()

    def _dynamic_strings(self, wanted: int) -> list[str]:
        strings = []
        for table in self._find(_SHT_DYNAMIC):
            for at in range(table.offset, table.offset + table.size, _DYNAMIC.size):
                tag, value = _DYNAMIC.unpack_from(self.data, at)
                if tag == _DT_NULL:
                    break
                if tag == wanted:
                    strings.append(self._string(self._sections[table.link].offset + value))
        return strings

    def _version(self, table: _Section, name_field: int, hash_field: int) -> _Version:
        name_offset = self._sections[table.link].offset + self._word(name_field)
        return _Version(self._string(name_offset), name_offset, hash_field)

    def _defined_versions(self) -> Iterator[_Version]:
        for table in self._find(_SHT_VERDEF):
            entry = table.offset
            for _ in range(table.info):
                names, step = _VERDEF.unpack_from(self.data, entry)
                yield self._version(table, name_field=entry + names, hash_field=entry + 8)
                entry += step

    def _needed_versions(self) -> Iterator[_Version]:
        for table in self._find(_SHT_VERNEED):
            library = table.offset
            for _ in range(table.info):
                count, first, step = _VERNEED.unpack_from(self.data, library)
                entry = library + first
                for _ in range(count):
                    yield self._version(table, name_field=entry + 8, hash_field=entry)
                    entry += self._word(entry + 12)  # vna_next.
                library += step
