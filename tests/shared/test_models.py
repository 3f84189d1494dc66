"""`from_config` on the config.json of real models, against transformers' parameter counts."""

import json
import os
import unittest
from pathlib import Path

from harness import Scratch

MODELS = Path(os.environ["PPL_SHARED"]).resolve() / "models"
REFUSED = {"Mixtral-8x7B": "`model_type` = mixtral"}


class Models(Scratch):
    def program(self, name):
        return self.write(
            "p.ppl",
            f"model from_config({json.dumps(str(MODELS / name), ensure_ascii=False)})\n"
            "data { seq_len = 1024 }\n"
            "train { steps = 1; global_batch = 1 }\n",
        )

    def test_parameter_counts(self):
        counts = json.loads((MODELS / "parameters.json").read_text())
        self.assertEqual(set(counts), {path.parent.name for path in MODELS.glob("*/config.json")})
        for name in sorted(counts.keys() - REFUSED.keys()):
            with self.subTest(name):
                self.assertEqual(self.plan(self.program(name))["parameters"], counts[name])

    def test_the_others_are_refused_by_name(self):
        for name, cause in REFUSED.items():
            with self.subTest(name):
                self.assertIn(cause, self.fails("plan", self.program(name)))


if __name__ == "__main__":
    unittest.main()
