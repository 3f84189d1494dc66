"""The files that docs/data.md reads."""

import json
from pathlib import Path

from data_harness import lines
from small_tokenizers import save, tokenizer
from test_token_files import mapped_index, pack

save(Path("model"), tokenizer("gpt2"))
Path("model/chat_template.jinja").write_text(
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 512}
Path("model/config.json").write_text(json.dumps({"model_type": "gpt2"} | sizes))
Path("web_text_document.bin").write_bytes(pack("H", list(range(500)) * 4))
Path("web_text_document.idx").write_bytes(mapped_index("H", [500] * 4, range(5)))
turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
Path("chat.jsonl").write_text(lines({"messages": turns}) * 50)
Path("quiz.jsonl").write_text(lines({"question": "What is 6 times 7?", "answer": 42}) * 20)
