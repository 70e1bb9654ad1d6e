"""A GGUF file of a one-layer Llama whose next token is set by a table, as in `scripted`."""

import numpy as np
import pytest

from tests.scripted import EOS
from tests.tool_use import TEMPLATE

_NEVER, _WIDTH = -40.0, 320


def build(path, script, template=TEMPLATE):
    gguf = pytest.importorskip("gguf")
    from tokenizers.pre_tokenizers import ByteLevel

    script = {a: {b: 1} if isinstance(b, str) else b for a, b in script.items()}
    alphabet = sorted(ByteLevel.alphabet())
    followers = (piece for chances in script.values() for piece in chances)
    pieces = list(dict.fromkeys([*alphabet, "zz", EOS, *script, *followers]))
    at = {piece: place for place, piece in enumerate(pieces)}
    kinds = [gguf.TokenType.NORMAL] * 257 + [gguf.TokenType.CONTROL]

    path.parent.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(32)
    writer.add_block_count(1)
    writer.add_head_count(5)
    writer.add_layer_norm_rms_eps(1e-9)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(pieces)
    writer.add_token_types(kinds + [gguf.TokenType.USER_DEFINED] * (len(pieces) - len(kinds)))
    writer.add_token_merges(["z z"])
    writer.add_bos_token_id(at[EOS])
    writer.add_eos_token_id(at[EOS])
    writer.add_add_bos_token(False)
    if template:
        writer.add_chat_template(template)

    logits = np.full((len(pieces), _WIDTH), _NEVER)
    for piece in pieces:
        for follower, chance in script.get(piece, {EOS: 1}).items():
            logits[at[follower], at[piece]] = np.log(chance)
    tensors = {
        "token_embd": np.eye(len(pieces), _WIDTH),
        "output": logits / _WIDTH**0.5,  # the last norm scales a one-hot state up
        **dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), np.ones(_WIDTH)),
        **{f"blk.0.attn_{n}": np.zeros((_WIDTH, _WIDTH)) for n in ("q", "k", "v", "output")},
        **{f"blk.0.ffn_{n}": np.zeros((32, _WIDTH)) for n in ("gate", "up")},
        "blk.0.ffn_down": np.zeros((_WIDTH, 32)),
    }
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
