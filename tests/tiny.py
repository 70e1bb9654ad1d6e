"""Tiny random models, built from a config."""

import pytest

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant{{ mood }}:\n{% endif %}"
)
BOS, EOS = 0, 1


def save_tokenizer(folder, chat=True, framing="<s> $A"):
    """It is byte-level, and adds a BOS, as its template does too."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    merges = [("\u0120", letter) for letter in "ABC"]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = ["<s>", "</s>", *alphabet, *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(vocabulary)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        framing, special_tokens=[("<s>", BOS), ("</s>", EOS)]
    )
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )
    wrapped.chat_template = TEMPLATE if chat else None
    wrapped.save_pretrained(folder)
    return wrapped


def build(folder, kind="llama", seed=0, chat=True, **settings):
    torch = pytest.importorskip("torch")
    import transformers

    shape = {
        "vocab_size": len(save_tokenizer(folder, chat)),
        "hidden_size": 16,
        "num_hidden_layers": 2,
    }
    shape |= {"num_attention_heads": 2, "bos_token_id": BOS, "eos_token_id": EOS}
    shape |= {"initializer_range": 0.4, "max_position_embeddings": 2048}
    if kind in ("llama", "mistral"):
        shape |= {"intermediate_size": 32, "num_key_value_heads": 1}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **shape | settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder
