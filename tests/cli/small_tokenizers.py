"""Small tokenizers in the styles of published ones, and texts to try them on.

small_tokenizers.json has their vocabularies, and the ids that Hugging Face's `tokenizers` gives.
`tests/long/tokenizers --record` writes it.
"""

import json
from pathlib import Path

RECORD = Path(__file__).with_suffix(".json")

TEXTS = [
    "The quick brown fox doesn't jump; it's tired, and THEY'LL say we've 1234567 reasons (3.14%).",
    "今天天气很好。我们去公园吧\uff0c好吗\uff1f\n第二行\uff1a二\u3007二四年",
    "👩‍👩‍👧 family, 🇯🇵 flag, 👍🏽 and ❤️!",
    "def f(x):\n\tif x >= 10:\r\n        return {'a': [1, 2]}  # done\n\n\n",
    "  two  spaces \t\n \n\u00a0no-break\u2003em\u3000wide\u0085next\u001csep\u200bzero\u2028   ",
    "e\u0301 \u00e9 \u212b \ufb01 \u1100\u1161 ½ Ⅷ ٣٤ \u017f '\u017f \u0000 ▁under▁score",
    "a<|end|>b <|end|> c<|end|><|end|><|en <|pad|>  d  <|trim|>  e <|trim|><|pad|>x ",
    "<|end|> after, the fox<|end|>the fox",
    " ",
    "",
]

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level(use_regex=True, add_prefix_space=False):
    options = {"use_regex": use_regex, "add_prefix_space": add_prefix_space, "trim_offsets": True}
    return {"type": "ByteLevel"} | options


def split(regex, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def splitting(*steps):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(steps)}}


def metaspace(scheme, split):
    options = {"replacement": "▁", "prepend_scheme": scheme, "split": split}
    return {"pre_tokenizer": {"type": "Metaspace"} | options}


def template(*names):
    items = [
        {"Sequence": {"id": "A", "type_id": 0}}
        if name == "A"
        else {"SpecialToken": {"id": name, "type_id": 0}}
        for name in names
    ]
    ids = {
        name: {"id": name, "ids": [i], "tokens": [name]} for i, name in enumerate(SPECIAL_TOKENS)
    }
    step = {"type": "TemplateProcessing", "single": items, "pair": [], "special_tokens": ids}
    return {"post_processor": {"type": "Sequence", "processors": [byte_level(), step]}}


SPECIAL_TOKENS = ["<|end|>", "<s>", "<unk>"]  # The first ids of both vocabularies.
END = 0
UNSPLIT = byte_level(use_regex=False)
SENTENCEPIECE = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ],
}

# Each is a vocabulary, the stages, and options of the model.
STYLES: dict[str, tuple[str, dict, dict]] = {
    "gpt2": ("bytes", {"pre_tokenizer": byte_level()}, {}),
    "prefix space": ("bytes", {"pre_tokenizer": byte_level(add_prefix_space=True)}, {}),
    "llama3": (
        "bytes",
        splitting(split(LLAMA3), UNSPLIT) | template("<s>", "A"),
        {"ignore_merges": True},
    ),
    "qwen": (
        "bytes",
        splitting(split(LLAMA3.replace("{1,3}", "")), UNSPLIT) | {"normalizer": {"type": "NFC"}},
        {},
    ),
    "smollm": ("bytes", splitting({"type": "Digits", "individual_digits": True}, byte_level()), {}),
    "falcon": (
        "bytes",
        splitting(
            {"type": "Punctuation", "behavior": "Contiguous"},
            byte_level(),
            {"type": "Digits", "individual_digits": False},
        ),
        {},
    ),
    "behaviors": (
        "bytes",
        splitting(
            split(r"[^;]+", "Removed", invert=True),
            split(r"\n", "MergedWithPrevious"),
            split(r"[ e]", "MergedWithNext"),
            UNSPLIT,
        )
        | {"normalizer": {"type": "NFKD"}},
        {},
    ),
    "llama2": ("characters", {"normalizer": SENTENCEPIECE} | template("<s>", "A"), {}),
    "mistral": ("characters", metaspace("first", False) | template("<s>", "A", "<|end|>"), {}),
    "metaspace": ("characters", metaspace("always", True) | {"normalizer": {"type": "NFKC"}}, {}),
    "unknown": ("characters", metaspace("never", True), {"byte_fallback": False}),
}


def tokenizer(style, models=None):
    """What its tokenizer.json holds."""
    name, stages, options = STYLES[style]
    model = (models or json.loads(RECORD.read_text())["models"])[name]
    vocab = {token: i for i, token in enumerate(model["tokens"])}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    added = [
        {"id": END, "content": "<|end|>", "special": True},
        {"id": len(vocab), "content": "<|pad|>", "normalized": True},
        {"id": len(vocab) + 1, "content": "<|trim|>", "lstrip": True, "rstrip": True},
        {"id": len(vocab) + 2, "content": "<|en"},
    ]
    fallback = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
    bpe = {"type": "BPE", "vocab": vocab, "merges": model["merges"]}
    return stages | {
        "added_tokens": [plain | token for token in added],
        "model": bpe | (fallback if name == "characters" else {}) | options,
    }


def save(folder, contents):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(contents))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>"}))
