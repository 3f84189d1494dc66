"""`from_config` on the config.json of real models, against transformers' parameter counts."""

import json
import os
import unittest
from pathlib import Path

from harness import Scratch

SHARED = Path(os.environ["PPL_SHARED"]).resolve()
SCAN, IMAGES = "a scan along the sequence", "images"
REFUSED = {
    "GLM-5": "the keys that an indexer picks",
    "Llama-4-Scout-17B-16E-Instruct": "supplies your own",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": SCAN,
    "Qwen3-VL-8B-Instruct": IMAGES,
    "Qwen3.5-27B": SCAN,
    "gemma-4-26B-A4B": IMAGES,
}


class Models(Scratch):
    def test_each_has_its_parameters_or_is_refused_with_what_it_needs(self):
        for folder in (SHARED / "models", SHARED / "configs"):
            counts = json.loads((folder / "parameters.json").read_text())
            self.assertEqual(set(counts), {p.parent.name for p in folder.glob("*/config.json")})
            for name, count in counts.items():
                self.write(
                    "p.ppl",
                    f"model from_config({json.dumps(str(folder / name), ensure_ascii=False)})\n"
                    "data { seq_len = 1024 }\n"
                    "train { steps = 1; global_batch = 1 }\n",
                )
                with self.subTest(name):
                    if name in REFUSED:
                        self.assertIn(REFUSED[name], self.fails("plan", "p.ppl"))
                    else:
                        self.assertEqual(self.plan("p.ppl")["parameters"], count)


if __name__ == "__main__":
    unittest.main()
