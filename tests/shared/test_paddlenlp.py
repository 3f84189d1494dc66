"""PaddleNLP's own files of arguments import and plan."""

import json
import os
import re
import unittest
from pathlib import Path

from harness import Scratch, ppl

SHARED = Path(os.environ["PPL_SHARED"])
FILES = SHARED / "paddlenlp"

GPT3_13B = "--num_hidden_layers 40 --hidden_size 5120 --num_attention_heads 40 --vocab_size 50304"

# The model, further flags, and the ranks; then dp, tp, pp, stages, microbatches, and whether the
# backward pass is split. Baichuan2 has the layers of Llama 2.
PLANS = {
    "auto_deepseek_v3_moe.json": ("../configs/DeepSeek-V3", "", 8, [8, 1, 1, 1, 16, False]),
    "auto_gpt3_13b.json": ("gpt2", GPT3_13B, 32, [4, 2, 4, 4, 32, True]),
    "auto_llama2_13b.json": ("Llama-2-13B", "", 32, [8, 1, 4, 20, 4, True]),
    "auto_llama2_70b.json": ("Llama-2-70B", "", 32, [1, 4, 8, 40, 32, False]),
    "auto_llama_7b.json": ("Llama-2-7B", "", 8, [2, 2, 2, 2, 8, False]),
    "dygraph_baichuan2_13b.json": ("Llama-2-13B", "", 32, [8, 2, 2, 2, 4, False]),
    "dygraph_llama3_8b.yaml": ("Llama-3-8B", "", 8, [4, 2, 1, 1, 16, False]),
    "dygraph_qwen2_7b.json": ("Qwen2.5-7B", "", 8, [8, 1, 1, 1, 1, False]),
    "dygraph_qwen2_7b_lora.json": ("Qwen2.5-7B", "", 8, [2, 4, 1, 1, 4, False]),
    "pr9679_fragment.yaml": ("Llama-2-7B", "--use_flash_attention", 1, [1, 1, 1, 1, 1, False]),
}


class PaddleNLP(Scratch):
    def test_every_file_is_here(self):
        self.assertEqual({path.name for path in FILES.iterdir()}, {*PLANS, "SOURCES.txt"})

    def test_files_plan_and_name_every_argument(self):
        for name, (model, flags, ranks, expected) in PLANS.items():
            with self.subTest(name):
                options = ["--ranks", ranks, "--model", SHARED / "models" / model]
                result = ppl("import", "paddlenlp", FILES / name, *options, "--", *flags.split())
                self.assertEqual(result.returncode, 0, result.stderr)
                keys = re.findall(r'^\s*"?(\w+)"?:', (FILES / name).read_text(), re.MULTILINE)
                named = set(re.findall(r"\w+", "".join(re.findall("#.*", result.stdout))))
                self.assertEqual(set(keys) - named, set())

                # The machine's memory would decide whether a rank has room to split.
                program = self.write("p.ppl", result.stdout + "cluster { device = h200 }")
                planned = ppl("plan", "--json", program, cwd=self.folder)
                self.assertEqual(planned.returncode, 0, planned.stderr)
                plan = json.loads(planned.stdout)
                counts = [plan["mesh"][axis] for axis in ("dp", "tp", "pp")]
                counts += [len(plan["stages"]), plan["microbatches"]]
                splits = any("W" in job for job in plan["ranks"][-1]["jobs"])
                self.assertEqual([*counts, splits], expected)
                self.assertEqual(len(plan["kept"]), 96 if "refined_ops_patterns" in keys else 0)
                self.assertEqual(plan["mesh"].get("ep"), 8 if "moe_group" in keys else None)


if __name__ == "__main__":
    unittest.main()
