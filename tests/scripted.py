"""A one-layer Llama whose next token is set by a table."""

import json
from itertools import pairwise

import pytest

EOS = "</s>"
# The model sees only the last token, so a chat ends with the last message's text.
TEMPLATE = "{% for m in messages %}{{ m.content }} {% endfor %}"
_NEVER = -40.0


def says(*pieces):
    """The script of one reply. The first piece is the prompt."""
    return dict(pairwise(pieces))


def build(folder, script, special=(), stops=(EOS,), template=TEMPLATE):
    """`script` maps a piece to the next, or to the chances of several. Others end the text."""
    torch = pytest.importorskip("torch")
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    script = {a: {b: 1} if isinstance(b, str) else b for a, b in script.items()}
    followers = (piece for chances in script.values() for piece in chances)
    pieces = list(dict.fromkeys(["<unk>", EOS, *script, *followers, *stops]))
    at, size = {piece: place for place, piece in enumerate(pieces)}, 2 * len(pieces)

    tokenizer = Tokenizer(models.WordLevel(at, "<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.WhitespaceSplit(), decoders.Fuse()
    tokenizer.add_special_tokens(list(special))
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=EOS, unk_token="<unk>"
    )
    wrapped.chat_template = template
    wrapped.save_pretrained(folder)

    config = transformers.LlamaConfig(
        vocab_size=len(pieces),
        hidden_size=size,
        intermediate_size=2,
        num_hidden_layers=1,
        num_attention_heads=1,
        rms_norm_eps=0.0,
        bos_token_id=None,
        eos_token_id=[at[piece] for piece in stops],
    )
    logits = torch.full((len(pieces), size), _NEVER)
    for piece in pieces:
        for follower, chance in script.get(piece, {stops[0]: 1}).items():
            logits[at[follower], at[piece]] = torch.tensor(float(chance)).log()
    network = transformers.LlamaForCausalLM(config).requires_grad_(False)
    network.model.embed_tokens.weight.copy_(torch.eye(len(pieces), size))
    network.model.layers[0].self_attn.o_proj.weight.zero_()
    network.model.layers[0].mlp.down_proj.weight.zero_()
    network.lm_head.weight.copy_(logits / size**0.5)  # the last norm scales a one-hot state up
    network.save_pretrained(folder)
    return folder


def ids(folder, *pieces):
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    return [vocabulary[piece] for piece in pieces]
