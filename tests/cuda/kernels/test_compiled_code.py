"""Reads the GPU code in the library that ships, whose path is the first argument."""

import re
import struct
import sys
import unittest
from pathlib import Path

FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
PTX, CUBIN = 1, 2
FRAME_SIZE, MIN_STACK_SIZE = 0x11, 0x12  # Attributes in a cubin's .nv.info.


def fatbins(library):
    """Yields, for each .cu file, its code by kind and architecture."""
    for match in re.finditer(re.escape(FATBIN_MAGIC), library):
        at = match.end() + 8
        end = at + struct.unpack_from("<Q", library, match.end())[0]
        images = {}
        while at < end:
            kind, header_bytes, size, architecture = struct.unpack_from("<H2xIQ12xI", library, at)
            at += header_bytes
            images[kind, architecture] = library[at : at + size]
            at += size
        yield images


def sections(cubin):
    (start,) = struct.unpack_from("<Q", cubin, 0x28)
    step, count, names = struct.unpack_from("<3H", cubin, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", cubin, start + i * step) for i in range(count)]
    strings = cubin[headers[names][1] :]
    return {
        strings[name : strings.index(0, name)].decode(): cubin[offset : offset + size]
        for name, offset, size in headers
    }


def stack_sizes(cubin):
    """Yields the bytes of stack of each function, which is where registers spill to."""
    info = sections(cubin)[".nv.info"]
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if attribute in (FRAME_SIZE, MIN_STACK_SIZE):
            yield struct.unpack_from("<4xI", info, at + 4)[0]
        at += 4 + (size if form == 4 else 0)  # The other forms hold their value in place.


class CompiledCode(unittest.TestCase):
    def setUp(self):
        self.files = list(fatbins(Path(sys.argv[1]).read_bytes()))
        self.ptx = "".join(file[PTX, 80].decode() for file in self.files)
        self.instructions = set(re.findall(r"^\s*(?:@!?%\w+\s+)?([a-z][\w.:]+)", self.ptx, re.M))
        self.assertIn("shfl.sync.bfly.b32", self.instructions)

    def matching(self, pattern):
        return sorted(name for name in self.instructions if re.search(pattern, name))

    def test_each_file_has_code_for_ampere_and_hopper_and_ptx(self):
        for file in self.files:
            self.assertEqual(set(file), {(CUBIN, 80), (CUBIN, 90), (PTX, 80)})

    def test_nothing_spills_or_uses_a_stack(self):
        for file in self.files:
            kernels = re.findall(r"\.entry (\w+)", file[PTX, 80].decode())
            for architecture in (80, 90):
                sizes = list(stack_sizes(file[CUBIN, architecture]))
                self.assertGreaterEqual(len(sizes), len(kernels))
                self.assertEqual(max(sizes), 0, f"sm_{architecture}, in the file of {kernels[0]}")

    def test_there_are_no_atomics(self):
        self.assertEqual(self.matching(r"^(atom|red)\."), [])

    def test_arithmetic_is_not_fast_math_and_cannot_be_contracted(self):
        # ptxas may fuse a product that names no rounding.
        self.assertEqual(self.matching(r"^mul(\.ftz)?\.f32$|^div\.(approx|full)|^sqrt\.approx"), [])

    def test_packs_move_as_vectors(self):
        for kernel in re.split(r"\.entry ", self.ptx)[1:]:
            name = kernel[: kernel.index("(")]
            if "PackedBf16" in name:
                wide = re.search(r"(ld|st)\.global(\.nc)?\.(v4\.[buf]32|v2\.[bu]64)", kernel)
                self.assertTrue(wide, name)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
