"""`ppl schedule`: its output, and what it says of a bad case."""

import json
import unittest

from harness import Scratch, ppl

STAGE = {"forward": 1, "input": 1, "weight": 1, "memory": 2, "weight_memory": 1}
CASE = {"ranks": 4, "microbatches": 8, "latency": 0, "memory_limit": 8, "stages": [STAGE] * 4}


class Schedule(Scratch):
    def case(self, **changes):
        return self.write("case.json", json.dumps(CASE | changes))

    def schedule(self, **changes):
        result = ppl("schedule", self.case(**changes), cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout, result.stderr

    def test_it_prints_a_row_for_each_rank_and_the_distance_from_the_bound(self):
        csv, summary = self.schedule()
        self.assertRegex(csv, r"\A((\d[FIWB]\d,)+\d[WB]7\n){4}\Z")
        self.assertEqual(summary, "makespan 27, 0.00% above the lower bound of 27\n")

    def test_other_fields_change_nothing(self):
        self.assertEqual(self.schedule(peers="none", best_peer=-1), self.schedule())

    def test_memory_may_have_any_unit(self):
        def summary(memory, limit):
            stage = STAGE | {"memory": memory, "weight_memory": memory}
            return self.schedule(stages=[stage] * 4, memory_limit=limit, microbatches=4)[1]

        self.assertEqual(summary(0.1, 0.3), summary(1, 3))
        self.assertNotEqual(summary(0.1, 0.29), summary(1, 3))

    def test_jobs_may_cost_nothing(self):
        _, summary = self.schedule(stages=[dict.fromkeys(STAGE, 0)] * 4, memory_limit=0)
        self.assertIn("makespan 0, 0.00%", summary)

    def test_a_mistake_names_the_file_and_the_field(self):
        mistakes: list[tuple[dict[str, object], str]] = [
            ({"ranks": 0}, "`ranks` must be a whole number from 1 to 4096, but is 0"),
            ({"ranks": 2.5}, "`ranks` must be a whole number"),
            ({"ranks": True}, "`ranks` must be a whole number from 1 to 4096, but is true"),
            ({"ranks": 3}, "`stages` lists 4, which 3 ranks can't share equally"),
            ({"microbatches": 10**30}, "`microbatches` must be a whole number"),
            ({"microbatches": 10**6}, "`microbatches` is 1000000, and the limit for 4 stages"),
            ({"latency": "1"}, "`latency` must be a number from 0 to 1e+15, but is a string"),
            ({"memory_limit": 1e300}, "`memory_limit` must be a number"),
            ({"stages": []}, "`stages` must be a list of 1 to 4096 objects, but is a list of 0"),
            ({"stages": [STAGE] * 5000}, "`stages` must be a list of 1 to 4096 objects"),
            ({"stages": [STAGE] * 2000}, "`stages` lists 500 for each rank, and the limit is 256"),
            ({"stages": [STAGE, None] * 2}, "`stages[1]` must be an object, but is null"),
            ({"stages": [STAGE, {}] * 2}, "`stages[1].memory` is missing"),
            ({"stages": [STAGE | {"input": -1}] * 4}, "`stages[0].input` must be a number"),
        ]
        for changes, message in mistakes:
            with self.subTest(message):
                self.assertIn(f"case.json: {message}", self.fails("schedule", self.case(**changes)))

    def test_a_case_that_cannot_fit_says_what_would(self):
        error = self.fails("schedule", self.case(ranks=2, memory_limit=3))
        self.assertIn("case.json: `memory_limit` is too small for even one microbatch", error)
        self.assertIn("needs 4\n", error)
        self.schedule(ranks=2, memory_limit=4, microbatches=2)

    def test_a_file_that_is_no_case(self):
        self.assertIn("absent.json", self.fails("schedule", "absent.json"))
        self.assertIn("a.json:1:2: not JSON", self.fails("schedule", self.write("a.json", "{]")))
        error = self.fails("schedule", self.write("b.json", "[]"))
        self.assertIn("b.json: the case must be an object", error)
        self.assertIn("CASE is required", self.fails("schedule", status=2))


if __name__ == "__main__":
    unittest.main()
