"""`ppl schedule` against the best of the published schedulers, by an independent judge."""

import json
import os
import re
import statistics
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Scratch, ppl

SHARED = Path(os.environ["PPL_SHARED"])
CASES = sorted((SHARED / "schedules/cases").glob("*.json"))


class Search(Scratch):
    def solve(self, path):
        """The best peer's makespan, the judge's verdict, and what the command said."""
        case = json.loads(path.read_text())
        best_peer = case.pop("best_peer")
        del case["peers"]
        result = ppl("schedule", self.write(path.name, json.dumps(case)), cwd=self.folder)
        order = self.write(f"{path.stem}.csv", result.stdout)
        judge = [sys.executable, str(SHARED / "tools/schedule_check.py"), str(path), order]
        verdict = subprocess.run(judge, cwd=self.folder, capture_output=True).stdout
        return best_peer, json.loads(verdict), result.stderr

    def test_no_peer_is_faster_and_the_mean_gain_holds(self):
        self.assertGreater(len(CASES), 20)
        with ThreadPoolExecutor(2) as pool:
            solved = list(pool.map(self.solve, CASES))
        gains = []
        for path, (best_peer, verdict, summary) in zip(CASES, solved, strict=True):
            with self.subTest(path.stem):
                self.assertTrue(verdict["valid"], (verdict, summary))
                gains.append(best_peer / verdict["makespan"])
                print(f"{path.stem:28}{gains[-1]:.4f}  {summary}", end="")
                self.assertLessEqual(verdict["makespan"], best_peer)
                self.assertEqual(float(re.findall(r"[\d.]+", summary)[0]), verdict["makespan"])
        mean = statistics.geometric_mean(gains)
        rest = statistics.geometric_mean(sorted(gains)[:-2])
        print(f"geometric mean {mean:.4f}, and {rest:.4f} without the two greatest")
        self.assertGreaterEqual(mean, 1.09)


if __name__ == "__main__":
    unittest.main()
