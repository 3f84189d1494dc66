"""The manual's examples work, and its links lead somewhere."""

import re
import unittest

from harness import ROOT, Scratch

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What an example takes for granted.
PRELUDE = """\
model llama(layers = 4, dim = 16, heads = 2, ffn = 32, vocab = 256)
data { source = random_tokens(); seq_len = 16 }
train { steps = 3; global_batch = 2 }
test "it compiles" { expect plan().fits }
"""


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


class Manual(Scratch):
    def test_examples_compile_and_pass_their_tests(self):
        self.write("corpus/text.txt", "to be or not to be " * 20)
        text = "".join(page.read_text() for page in PAGES)
        examples = re.findall(r"```ppl\n(.*?)```", text, re.DOTALL)
        self.assertGreater(len(examples), 4)
        for example in examples:
            with self.subTest(example[:60]):
                program = self.write("example.ppl", PRELUDE + example)
                self.succeeds("test", program, "--set", "data.seq_len=32")

    def test_links(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
                with self.subTest(page=page.name, link=path, anchor=anchor):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))


if __name__ == "__main__":
    unittest.main()
