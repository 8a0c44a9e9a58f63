"""Writes a random Qwen2 and Qwen3, a tokenizer, sums for SFT and prompts for GRPO. Arguments: a folder and a seed."""

import random
import sys
from pathlib import Path

import pandas
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM, Qwen3Config, Qwen3ForCausalLM

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

folder, seed = Path(sys.argv[1]), int(sys.argv[2])
words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
core = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
core.add_special_tokens(words[-3:])
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=core, pad_token="<|endoftext|>", eos_token="<|im_end|>", chat_template=TEMPLATE
)
tokenizer.save_pretrained(folder / "model")

torch.manual_seed(seed)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
config = Qwen2Config(vocab_size=len(words), num_hidden_layers=2, tie_word_embeddings=False, **sizes)
Qwen2ForCausalLM(config).save_pretrained(folder / "model")
config = Qwen3Config(vocab_size=len(words) + 1, num_hidden_layers=2, tie_word_embeddings=False, head_dim=8, **sizes)
Qwen3ForCausalLM(config).save_pretrained(folder / "qwen3")  # an even vocabulary, for tensor parallelism
tokenizer.save_pretrained(folder / "qwen3")

chance = random.Random(seed)
for name, count in (("train", 240), ("val", 12)):
    pairs = [(chance.randrange(50), chance.randrange(50)) for _ in range(count)]
    chats = [
        [{"role": "user", "content": f"{a} + {b}?"}, {"role": "assistant", "content": f"The sum is {a + b}."}]
        for a, b in pairs
    ]
    pandas.DataFrame({"messages": chats}).to_parquet(folder / f"{name}.parquet")

for name, count in (("train", 400), ("val", 4)):
    common = {"data_source": "digits", "reward_model": {"style": "rule", "ground_truth": ""}}
    rows = [
        {**common, "prompt": [{"role": "user", "content": f"{index}?"}], "extra_info": {"index": index}}
        for index in range(count)
    ]
    pandas.DataFrame(rows).to_parquet(folder / f"prompts-{name}.parquet")
