"""`ppl plan --svg`, and what it shares with `--html`."""

import itertools
import re
import unittest
from xml.etree import ElementTree

from harness import ROOT, Scratch, ppl

SVG = "{http://www.w3.org/2000/svg}"

PROGRAM = """\
model llama(layers = 8, dim = 1024, heads = 8, kv_heads = 8, ffn = 4096, vocab = 1000)
cluster { device = a100 }
mesh { pp = 2 }
pipeline { chunks = 2; split_backward = true }
data { source = random_tokens(); seq_len = 1024 }
train { steps = 1; global_batch = 4 }
"""

# Markup, a placeholder of the page, a terminal's escape, a byte that is no UTF-8, and a character
# that XML forbids; and how they are shown.
ODD_NAME = "<b>&amp;\"'<!--</script>]]>{{data}}\x1b\n\udcff\uffff é.ppl"
ODD_NAME_SHOWN = "<b>&amp;\"'<!--</script>]]>{{data}}\\u{1b}\\u{a}\ufffd\ufffd é.ppl"

README_PICTURE = ["docs/vpp.ppl", "--compare", "pipeline { split_backward = true }"]


def bars(picture):
    """The name and the rectangle of each job, in the order in which they are drawn."""
    titled = (rect for rect in picture.iter(SVG + "rect") if len(rect) > 0)
    return [(rect[0].text.split(":")[0], rect.attrib) for rect in titled]


def right_end(picture_bars):
    return max(float(box["x"]) + float(box["width"]) for _, box in picture_bars)


def texts(picture):
    return [text.text for text in picture.iter(SVG + "text")]


class Pictures(Scratch):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)

    def draw(self, *options, program="p.ppl"):
        self.succeeds("plan", program, "--svg", "p.svg", *options)
        return ElementTree.parse(self.folder / "p.svg").getroot()

    def test_each_rank_has_a_row_of_its_jobs_in_order(self):
        rows: dict[str, list] = {}
        for name, box in bars(self.draw()):
            rows.setdefault(box["y"], []).append((name, float(box["x"]), float(box["width"])))
        for row, rank in zip(rows.values(), self.plan("p.ppl")["ranks"], strict=True):
            self.assertEqual([name for name, _, _ in row], [*rank["jobs"], "update"])
            for (_, x, width), (_, next_x, _) in itertools.pairwise(row):
                self.assertLessEqual(x + width, next_x + 0.11)  # The least width, and a rounding.

    def test_a_bar_is_as_long_as_its_job(self):
        plan = self.plan("p.ppl")
        drawn = dict(bars(self.draw()))
        gap = 1  # That parts a bar from the next.
        pixels = right_end(drawn.items()) + gap - float(drawn["0F0"]["x"])
        self.assertAlmostEqual(
            (float(drawn["2I1"]["width"]) + gap) / pixels,
            plan["stage_costs"][2]["input_seconds"] / plan["step_seconds"],
            delta=1e-4,
        )

    def test_the_legend_names_only_what_is_drawn(self):
        self.assertLessEqual({"forward", "weight gradient"}, set(texts(self.draw())))
        self.assertNotIn("reduce gradients", texts(self.draw()))
        self.assertIn("reduce gradients", texts(self.draw("--set", "mesh.dp=2")))

    def test_a_plan_that_does_not_fit_is_marked(self):
        self.assertIn("DOES NOT FIT", texts(self.draw("--set", "cluster.memory=1MiB"))[1])

    def test_it_names_the_model_the_batch_the_mesh_and_the_gpu(self):
        gpus = ["--set", "cluster.device=h200"]
        caption = r"llama: .* parameters.* microbatches of .* 2 ranks: dp 1 x tp 1 x pp 2; 2 x H200"
        self.assertRegex(" ".join(texts(self.draw(*gpus))), caption)
        page = self.succeeds("plan", "p.ppl", "--html", "-", *gpus)
        self.assertRegex(page, f'<p id="caption">{caption}</p>')

    def test_two_plans_share_a_scale(self):
        fused = "pipeline { split_backward = false }"
        drawn = bars(self.draw("--compare", fused))
        second = [name for name, _ in drawn].index("0F0", 1)
        self.assertEqual(drawn[0][1]["width"], drawn[second][1]["width"])
        self.assertLess(right_end(drawn[:second]), right_end(drawn[second:]))

    def test_a_long_step_makes_a_small_file(self):
        drawn = bars(self.draw("--set", "train.global_batch=2000"))
        self.assertLess(len(drawn), 2 * 2000)
        self.assertGreater(right_end(drawn), 980)

    def test_a_name_stays_text(self):
        picture = self.draw(program=self.write(ODD_NAME, PROGRAM))
        self.assertEqual(texts(picture)[0], ODD_NAME_SHOWN)
        tags = {element.tag.removeprefix(SVG) for element in picture.iter()}
        self.assertEqual(tags, {"svg", "title", "style", "rect", "text", "path"})

    def test_a_file_that_it_must_not_or_cannot_write_is_refused(self):
        for flag in ("--svg", "--html"):
            self.assertIn("p.ppl", self.fails("plan", "p.ppl", flag, "./p.ppl"))
            self.assertEqual((self.folder / "p.ppl").read_text(), PROGRAM)
            self.assertRegex(self.fails("plan", "p.ppl", flag, "no/p"), "no/p.*No such file")

    def test_the_page_names_no_other_file(self):
        self.succeeds("plan", "p.ppl", "--html", "p.html")
        page = (self.folder / "p.html").read_text()
        self.assertEqual(re.findall(r"https?:|\b(?:src|href)=|url\(|@import", page), [])

    def test_the_picture_in_the_readme_is_current(self):
        result = ppl("plan", *README_PICTURE, "--svg", self.folder / "vpp.svg", cwd=ROOT)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertTrue(
            (self.folder / "vpp.svg").read_text() == (ROOT / "docs/vpp.svg").read_text(),
            "draw it again: ./ppl plan {} {} '{}' --svg docs/vpp.svg".format(*README_PICTURE),
        )


if __name__ == "__main__":
    unittest.main()
