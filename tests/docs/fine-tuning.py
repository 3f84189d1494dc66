"""A tiny model in place of the one that docs/fine-tuning.md downloads."""

import json
import subprocess
from pathlib import Path

from chat_harness import tokenizer_of_characters

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# With a token for each character, only the short chats fit in a sample.
chats = Path("programs/chats.jsonl")
chats.write_text("".join(row for row in chats.read_text().splitlines(True) if len(row) < 200))

Path("seed").mkdir()
Path("seed/tokenizer.json").write_text(json.dumps(tokenizer_of_characters()))
config = {"eos_token": "<|im_end|>", "chat_template": TEMPLATE}
Path("seed/tokenizer_config.json").write_text(json.dumps(config))
Path("seed/model.ppl").write_text("""
model llama(layers = 2, dim = 16, heads = 2, ffn = 32, vocab = 146, tied = true)
data { source = random_tokens(); seq_len = 8 }
train { steps = 1; global_batch = 1 }
checkpoint { dir = "saved" }
""")
for arguments in ["run seed/model.ppl", "export seed/model.ppl smollm2 --tokenizer seed"]:
    subprocess.run(["ppl", *arguments.split()], check=True, stdout=subprocess.DEVNULL)
