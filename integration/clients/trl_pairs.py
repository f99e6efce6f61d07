"""Reads a file of preference pairs as TRL does, renders each under some of its templates, and prints that as JSON."""

import json
import sys
from functools import cache
from pathlib import Path

import trl
from datasets import load_dataset
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from trl.data_utils import apply_chat_template, is_conversational, maybe_extract_prompt

PARTS = ("prompt", "chosen", "rejected")


@cache
def tokenizer_with(template):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / f"{template}.jinja").read_text("utf-8")
    return tokenizer


def main():
    path, *templates = sys.argv[1:]
    for pair in load_dataset("json", data_files=path, split="train"):
        extracted = maybe_extract_prompt(pair)
        found = {
            "is_conversational": all(is_conversational({part: pair[part]}) for part in PARTS),
            "keeps_its_prompt": all(extracted[part] == pair[part] for part in PARTS),
            "texts": {name: apply_chat_template(pair, tokenizer_with(name), pair.get("tools")) for name in templates},
        }
        print(json.dumps(found))


main()
