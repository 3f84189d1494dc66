"""The page of `ppl plan --html`, used in a real browser as a person would use it."""

import unittest

from browser import Browser, find_browser
from harness import ROOT, Scratch
from test_pictures import ODD_NAME, ODD_NAME_SHOWN, PROGRAM

GUTTERS = (62, 72)  # The pixels left and right of a chart's plot.


def all_of(selector, value="textContent"):
    return f"[...document.querySelectorAll('{selector}')].map((node) => node.{value})"


def mebibytes(text):
    number, unit = text.split()
    return float(number) * {"B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10}[unit]


class Page(Scratch):
    browser: Browser

    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)

    def tearDown(self):
        self.assertEqual(self.browser.errors, [])
        self.assertEqual(len(self.browser.requests), 1, "it loads only itself")

    def open(self, *options, program="p.ppl", **how):
        """The plan."""
        plan = self.plan(program, "--html", "p.html", *options)
        self.browser.open(self.folder / "p.html", **how)
        return plan

    def chosen(self):
        return self.browser.text("#details h2")

    def facts(self):
        names, values = (self.browser.evaluate(all_of(f"#details {tag}")) for tag in ("dt", "dd"))
        return dict(zip(names, values, strict=True))

    def place(self, chart, across, down):
        """A point of the window, from shares of a chart's plot."""
        box = self.browser.evaluate(f"{chart}.getBoundingClientRect().toJSON()")
        x = box["x"] + GUTTERS[0] + across * (box["width"] - sum(GUTTERS))
        return x, box["y"] + down * box["height"]

    def tooltip(self, *place):
        self.browser.mouse("mouseMoved", *self.place(*place))
        return self.browser.text("#tooltip")

    def count_pixels(self, chart, condition):
        """Of the opaque ones, by their r, g and b."""
        return self.browser.evaluate(
            f"""{{
              const {{width, height}} = {chart};
              const copy = new OffscreenCanvas(width, height).getContext("2d");
              copy.drawImage({chart}, 0, 0);
              const {{data}} = copy.getImageData(0, 0, width, height);
              let count = 0;
              for (let i = 0; i < data.length; i += 4) {{
                const r = data[i], g = data[i + 1], b = data[i + 2];
                count += data[i + 3] === 255 && {condition};
              }}
              return count;
            }}"""
        )

    def test_it_shows_the_figures_of_the_plan(self):
        plan = self.open()
        step, bubble, *_ = self.browser.evaluate(all_of("#figures dd"))
        self.assertIn(
            f"about {step} (±10%), with a bubble of {bubble}", self.succeeds("plan", "p.ppl")
        )
        self.assertEqual(self.facts()["pipeline"], "2 ranks of 2 chunks, vpp, split backward")
        for number, rank in enumerate(plan["ranks"]):
            cells = self.browser.evaluate(all_of(f"tbody tr:nth-child({number + 1}) td"))
            self.assertAlmostEqual(mebibytes(cells[-2]) * 2**20 / rank["memory"]["peak"], 1, 2)
            self.assertEqual(cells[-1], rank["peak_job"])

    def test_the_keys_go_from_job_to_job(self):
        first, last = (rank["jobs"] for rank in self.open()["ranks"])
        seen = []
        for _ in range(len(first) + 2):
            self.browser.press("ArrowRight")
            seen.append(self.chosen())
        self.assertEqual(seen, [*first, "update", "update"])
        self.browser.press("ArrowDown", "Home")
        self.assertEqual(self.chosen(), last[0])
        self.assertIn(last[0], self.browser.text("[role=status]"))
        self.browser.press("b")
        self.assertEqual(self.chosen(), "0F0")
        self.browser.press("Escape")
        self.assertEqual(self.chosen(), "The plan")

    def test_a_job_is_found_and_explained(self):
        self.write("p.ppl", PROGRAM + "recompute { each mlp }")
        self.open()
        self.browser.press("/", *"2i0", "Enter")
        self.assertEqual(self.chosen(), "2I0")
        facts = self.facts()
        self.assertIn("1I0 on rank 1", facts["needed by"])
        self.assertRegex(facts["receives"], r"^4\.00 MiB from 3I0 on rank 1, in ")
        self.assertIn("3I0", self.browser.text(".why"))
        ops = self.browser.evaluate(all_of(".ops li"))
        self.assertTrue([op for op in ops if "up_proj:matmul" in op and "recomputed" in op])
        self.browser.press("Tab", "Enter")
        self.assertEqual(self.chosen(), "3I0")
        self.browser.press("/", *"9F9")
        self.assertEqual(self.browser.evaluate(all_of("#find", "ariaInvalid")), ["true"])

    def test_an_address_names_a_job(self):
        self.open(fragment="#3F2")
        self.assertEqual(self.chosen(), "3F2")

    def test_the_pointer_chooses_zooms_and_pans(self):
        self.open()
        self.browser.drag(self.place("timeline", 0.005, 0.25))
        self.assertEqual(self.chosen(), "0F0")
        self.assertRegex(self.tooltip("timeline", 0.005, 0.75), r"^idle\nrank 1 at ")

        at_middle = self.tooltip("timeline", 0.5, 0.25).split()[0]
        self.browser.mouse("mouseWheel", *self.place("timeline", 0.5, 0.25), deltaX=0, deltaY=-200)
        self.assertEqual(self.browser.text("#zoom"), "2\xd7")
        self.assertEqual(self.tooltip("timeline", 0.5, 0.25).split()[0], at_middle)
        self.assertNotRegex(self.tooltip("timeline", 0.005, 0.25), "^0F0")

        self.browser.drag(self.place("timeline", 0.1, 0.25), right=600)
        self.assertRegex(self.tooltip("timeline", 0.005, 0.25), "^0F0")
        self.browser.press("+", "+", "-")
        self.assertEqual(self.browser.text("#zoom"), "4\xd7")
        self.browser.press("0")
        self.assertEqual(self.browser.text("#zoom"), "1\xd7")

    def test_memory_rises_and_is_red_past_the_limit(self):
        plan = self.open()
        red = "r > 180 && g < 80"
        self.assertEqual(self.count_pixels("memory", red), 0)
        early, later = (
            mebibytes(self.tooltip("memory", across, 0.25).split(": ")[1].removesuffix(" in use"))
            for across in (0.005, 0.3)
        )
        self.assertLess(early, later)
        limit = min(
            rank["memory"]["peak"] - rank["memory"]["activations"] for rank in plan["ranks"]
        )
        self.open("--set", f"cluster.memory={limit}")
        self.assertGreater(self.count_pixels("memory", red), 1000)
        self.assertIn("does not fit", self.browser.text("#figures .alarm"))

    def test_the_critical_path_dims_the_other_jobs(self):
        self.open()
        colorful = "Math.max(r, g, b) - Math.min(r, g, b) > 80"
        before = self.count_pixels("timeline", colorful)
        self.browser.press("c")
        self.assertTrue(0.2 * before < self.count_pixels("timeline", colorful) < 0.8 * before)

    def test_it_is_dark_if_the_system_is_or_on_request(self):
        dark = "r + g + b < 150"
        self.open(scheme="dark")
        at_night = self.count_pixels("memory", dark)
        self.browser.evaluate("theme.click()")
        self.assertLess(10 * self.count_pixels("memory", dark), at_night)

    def test_it_switches_between_compared_plans(self):
        self.open("--compare", "pipeline { split_backward = false }", fragment="#2F1")
        self.assertIn("weight gradient", self.browser.text("#legend"))
        self.browser.evaluate("document.querySelector('#plans :last-child').click()")
        self.assertNotIn("weight gradient", self.browser.text("#legend"))
        self.assertEqual(self.chosen(), "2F1")

    def test_it_fits_a_narrow_window(self):
        self.open(width=420, fragment="#2F1")
        self.assertLessEqual(self.browser.evaluate("document.documentElement.scrollWidth"), 420)

    def test_the_largest_example(self):
        plan = self.open(program=ROOT / "programs/llama_405b.ppl")
        self.assertLess((self.folder / "p.html").stat().st_size, 3_000_000)
        self.browser.press("End", "End", *["ArrowDown"] * 16, "ArrowLeft", "Enter")
        self.assertEqual(self.chosen(), plan["ranks"][-1]["jobs"][-1])
        self.assertRegex(self.tooltip("timeline", 0.5, 15.3 / 16), f"^{self.chosen()} ")

    def test_names_stay_text(self):
        markup = "</script><img src=x onerror=alert(1)>&lt;"
        self.write(ODD_NAME, PROGRAM + f'cluster {{ device = a100 + {{name: "{markup}"}} }}')
        self.open(program=ODD_NAME)
        self.assertEqual(self.browser.text("h1"), ODD_NAME_SHOWN.replace("\ufffd ", "\uffff "))
        self.assertEqual(self.browser.text("title"), ODD_NAME_SHOWN + " · ppl plan")
        self.assertIn(markup, self.facts()["step"])
        self.assertEqual(self.browser.evaluate(all_of("img, b")), [])


if __name__ == "__main__":
    find_browser()
    unittest.main()
