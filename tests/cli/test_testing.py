"""`ppl test`: finding and filtering tests, failed expectations, snapshots and JUnit XML."""

import json
import unittest
from xml.etree import ElementTree

from harness import Scratch, ppl

PROGRAM = """
model llama(layers = 4, dim = 16, heads = 2, ffn = 32, vocab = 64)
mesh { pp = 2 }
data { source = random_tokens(); seq_len = 8 }
train { steps = 2; global_batch = 4 }
"""


class Finding(Scratch):
    def setUp(self):
        super().setUp()
        self.write("a.ppl", 'test "Memory fits" { expect true }; test "speed" { expect false }')
        self.write("deep/b.ppl", 'test "less memory" { expect true }')
        self.write(".hidden/c.ppl", "let")

    def test_a_filter_takes_part_of_a_name_in_any_case(self):
        expected = 'ok    a.ppl: "Memory fits"\nok    deep/b.ppl: "less memory"\n'
        summary = "2 passed, 0 failed, 1 filtered out\n"
        self.assertEqual(self.succeeds("test", "--filter", "memory"), expected + summary)
        self.assertEqual(self.succeeds("test", "-k", "less", "-k", "fits", "."), expected + summary)

    def test_a_filter_that_matches_nothing_fails(self):
        self.assertIn("matches no test's name, of 3 tests", self.fails("test", "-k", "[a, b]"))

    def test_a_file_runs_once(self):
        self.assertIn("1 passed", self.succeeds("test", "deep", "./deep/b.ppl"))

    def test_a_set_needs_only_one_file_that_has_its_let(self):
        self.write("k.ppl", 'let k = 1; test "k" { expect k == 2 }')
        self.assertIn("2 passed", self.succeeds("test", "deep", "k.ppl", "--set", "k=2"))
        error = self.fails("test", "deep", "k.ppl", "--set", "k=2", "--set", "j=2")
        self.assertRegex(error, "(?s)no top-level `let j`.*any other")

    def test_a_failed_run_ends_only_its_own_test(self):
        tests = """
            let absent = with { data { source = text("absent.txt") } }
            test "fails" { expect run(absent).loss == [] }
            test "expected" { expect fails(run(absent), "absent.txt") }
        """
        result = ppl("test", self.write("t.ppl", PROGRAM + tests), cwd=self.folder)
        self.assertTrue(result.stdout.endswith("1 passed, 1 failed\n"), result.stdout)


class Expectations(Scratch):
    def test_a_failure_shows_the_values_that_decided(self):
        for condition, shown in {
            "1 + 1 > 3": "left:  2\n.*right: 3\n",
            "1 < 2 and 3 + 4 == 8": r"t.ppl:1:29\n(?s:.*)left:  7\n.*right: 8\n",
            "1 == 2 or 3 == 4": "left:  1\n.*right: 2\n.*left:  3\n.*right: 4\n",
            "not (2 * 2 == 4)": "left:  4\n.*right: 4\n",
            "3 * 2 ** 29 < 1GiB": r"left:  1610612736 \(1.50 GiB\)\n.*right: 1073741824 \(1.00 GiB",
            "not near(1, 1.01, 0.1)": "left:  1\n.*right: 1.01\n",
            "near(1, 1.25, rel = 0.1)": "differ by 0.2 of the larger, and `rel` is 0.1",
            "all([n < 2 for n in 0..5])": r"the first false item is \[2\], of 5",
            'fails(1, "x")': "has a value, and no error",
            'fails(error("this"), "that")': "it is: this",
            "1 == 1 and 2": "`and` takes `true` or `false`",
        }.items():
            with self.subTest(condition):
                self.write("t.ppl", f'test "t" {{ expect {condition} }}')
                self.assertRegex(self.fails("test", "t.ppl"), shown)

    def test_a_programs_own_names_keep_their_meaning(self):
        tests = """
            fn snapshot(x) = x
            fn near(a, b) = a < b
            test "t" { expect snapshot(true) and near(1, 2) and (true or error("evaluated")) }
        """
        self.succeeds("test", self.write("t.ppl", tests))


class Snapshots(Scratch):
    TESTS = """
        test "plan" { expect snapshot() }
        test "two <&> \\"values\\"\\n" {
          expect snapshot(with { mesh { pp = 1 } })
          expect snapshot({jobs: [F(0, 1)], third: 1 / 3}, name = "own")
        }
    """

    def setUp(self):
        super().setUp()
        self.write("dir/p.ppl", PROGRAM + self.TESTS)
        self.file = self.folder / "dir/p.snap.json"

    def stored(self):
        return json.loads(self.file.read_text())

    def test_they_are_recorded_only_when_asked_and_then_hold(self):
        self.assertIn("`ppl test --update` records it", self.fails("test"))
        self.assertFalse(self.file.exists())
        self.assertIn("2 passed, 0 failed; 3 snapshots updated", self.succeeds("test", "--update"))
        self.assertEqual(self.stored()["plan"]["1"]["ranks"][1]["jobs"][:2], ["1F0", "1B0"])
        own = self.stored()['two <&> "values"\n']["own"]
        self.assertEqual(own, {"jobs": ["0F1"], "third": 1 / 3})
        self.succeeds("test", "dir/p.ppl")
        self.assertNotIn("updated", self.succeeds("test", "--update"))

    def test_a_change_is_shown_and_leaves_the_file_alone(self):
        self.succeeds("test", "--update")
        before = self.file.read_text()
        error = self.fails("test", "-k", "plan", "--set", "pipeline.schedule=gpipe")
        self.assertIn('ranks[1].jobs[1] was "1B0", and is "1F1"', error)
        self.assertRegex(error, r"ranks\[0\].memory.peak was \d+, and is \d+")
        self.assertEqual(self.file.read_text(), before)

    def test_the_file_may_be_saved_in_another_form(self):
        self.succeeds("test", "--update")
        text = json.dumps(self.stored(), indent="\t", sort_keys=True).replace("\n", "\r\n")
        self.write("dir/p.snap.json", "\ufeff" + text)
        self.succeeds("test")

    def test_one_that_no_test_takes_is_dropped_only_if_every_test_ran_to_its_end(self):
        self.succeeds("test", "--update")
        self.succeeds("test", "--update", "-k", "plan", "--set", "train.global_batch=6")
        self.assertEqual((len(self.stored()), self.stored()["plan"]["1"]["microbatches"]), (2, 6))
        self.write("dir/p.ppl", PROGRAM + 'test "plan" { expect false; expect snapshot() }')
        self.fails("test", "--update")
        self.assertEqual(len(self.stored()), 2)
        self.write("dir/p.ppl", PROGRAM + 'test "plan" { expect snapshot() }')
        self.succeeds("test", "--update")
        self.assertEqual(list(self.stored()), ["plan"])

    def test_equal_names_and_numbers_stay_apart(self):
        tests = """
            test "t" { expect snapshot(1, "2") and snapshot(2) }
            test "t" { expect snapshot(3) }
            test "t (2)" { expect snapshot(4) }
        """
        self.succeeds("test", "--update", self.write("dir/p.ppl", tests))
        expected = {"t": {'"2"': 1, "2": 2}, "t (3)": {"1": 3}, "t (2)": {"1": 4}}
        self.assertEqual(self.stored(), expected)
        self.succeeds("test")

    def test_a_damaged_file_is_named_and_kept(self):
        for text in ("<<<<<<< ours", '{"plan": 1}'):
            self.write("dir/p.snap.json", text)
            self.assertIn("p.snap.json", self.fails("test", "--update"))
            self.assertEqual(self.file.read_text(), text)

    def test_mistakes(self):
        for text, message in {
            'test "t" { expect snapshot(len) }': "can't hold a function",
            'test "t" { expect snapshot(1, "a") and snapshot(2, "a") }': "already taken",
            "let early = snapshot(1)": "belongs in a `test` block",
        }.items():
            self.assertIn(message, self.fails("test", "--update", self.write("t.ppl", text)))


class JUnit(Scratch):
    def test_results_and_names_arrive_as_they_are(self):
        odd = "a <b> & \"c\" 'd' ]]>\n\té"
        name = self.write(
            f"{odd}.ppl",
            f"test {json.dumps(odd, ensure_ascii=False)} {{ expect true }}\n"
            'test "bell \\u{7}" { expect "<&>" == "]]>" }',
        )
        self.write("broken.ppl", b"let \xff")
        self.fails("test", "--junit", "out.xml")

        root = ElementTree.parse(self.folder / "out.xml").getroot()
        self.assertEqual(
            [root.get(key) for key in ("tests", "failures", "errors")], ["3", "1", "1"]
        )
        self.assertEqual([suite.get("name") for suite in root], [name, "broken.ppl"])
        passed, failed, broken = root.iter("testcase")
        self.assertEqual((passed.get("name"), list(passed)), (odd, []))
        self.assertEqual(failed.get("name"), "bell \\u{7}")
        self.assertIn('right: "]]>"', failed.findtext("failure", ""))
        self.assertEqual(broken[0].tag, "error")
        self.assertEqual(broken[0].get("message"), "this is not UTF-8 text: it has the byte 0xFF")

    def test_the_report_destroys_no_program(self):
        self.write("t.ppl", 'test "t" { expect true }')
        self.assertIn("overwrite a program", self.fails("test", "--junit", "t.ppl", status=2))
        (self.folder / "link.xml").symlink_to("t.ppl")
        self.assertIn("overwrite a program", self.fails("test", "--junit", "link.xml"))
        self.assertIn("snapshots", self.fails("test", "--junit", "t.snap.json", status=2))
        self.assertIn("can't write", self.fails("test", "--junit", "absent/out.xml"))


if __name__ == "__main__":
    unittest.main()
