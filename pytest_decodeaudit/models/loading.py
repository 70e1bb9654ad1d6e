"""Load a network as teams have them: whole, inside a multimodal wrapper, or with an adapter."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from ..errors import EvidenceError, InputError
from ..inputs.text_files import refuse_lfs_pointer
from .checkpoint import LORA_CONFIG, Checkpoint
from .cpu_linear import speed_up_linear_layers
from .hardware import is_out_of_memory
from .spec import ModelSpec

_INSTALL = 'Install pytest-decodeaudit with "[models]".'
# Constants that older releases of transformers saved, and that it now computes.
_OLD_BUFFERS = (
    *(".inv_freq", ".position_ids", ".masked_bias", ".causal_mask", ".embed_positions"),
    *(".attn.bias", ".attention.bias", ".cos_cached", ".sin_cached"),
)


def from_pretrained(loader: Any, spec: ModelSpec, checkpoint: Checkpoint, **options: Any) -> Any:
    folder = checkpoint.folder
    try:
        return loader.from_pretrained(folder, trust_remote_code=spec.trust_remote_code, **options)
    except Exception as error:
        for path in folder.iterdir():
            refuse_lfs_pointer(path)
        raise EvidenceError(f"transformers cannot load {spec.source}: {_brief(error)}") from error


def load_network(
    spec: ModelSpec, checkpoint: Checkpoint, lora: Checkpoint | None, config: Any, device: Any
) -> Any:
    network, loaded = from_pretrained(
        _auto_class(config),
        spec,
        checkpoint,
        dtype=getattr(torch, spec.dtype),
        attn_implementation=spec.attention,
        device_map="auto" if spec.device == "auto" else None,
        use_safetensors=True,
        output_loading_info=True,
    )
    if missing := sorted(loaded["missing_keys"]):
        raise EvidenceError(
            f"{spec.source} lacks {len(missing)} weights, such as {missing[0]}, which "
            "transformers would make up at random. Save the whole model again."
        )
    if dropped := sorted(k for k in loaded["unexpected_keys"] if _would_matter(network, k)):
        raise EvidenceError(
            f"{spec.source} has {len(dropped)} tensors that transformers would drop, such as "
            f"{dropped[0]}, and without which it is another model. If it is quantised, keep its "
            "`quantization_config` in config.json; else check that the config fits the weights."
        )
    if lora is not None:
        network = _with_lora(network, lora)
    try:
        network = network if spec.device == "auto" else network.to(device)
    except (RuntimeError, AssertionError) as error:
        reason = 'it does not fit; try device = "auto"' if is_out_of_memory(error) else error
        raise EvidenceError(f"Cannot put {spec.source} on {device}: {reason}.") from error
    network.eval().requires_grad_(False)
    if all(p.is_cpu and p.dtype == torch.float32 for p in network.parameters()):
        speed_up_linear_layers(network)
    return network


def _would_matter(network: Any, tensor: str) -> bool:
    """A tensor of a layer, such as its scale, does. A separate part, such as a value head, not."""
    if tensor.endswith(_OLD_BUFFERS):
        return False
    for root in (network, network.base_model):
        module = root
        for name in tensor.split(".")[:-1]:
            if (module := dict(module.named_children()).get(name)) is None:
                break
            if isinstance(module, torch.nn.ModuleList) or list(module.parameters(recurse=False)):
                return True
    return False


def _auto_class(config: Any) -> Any:
    """Given token ids alone, a wrapper for images and text runs just its text model."""
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    is_wrapper = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if is_wrapper and not is_causal and not config.is_encoder_decoder:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _with_lora(network: Any, lora: Checkpoint) -> Any:
    """The adapter stays unmerged, as servers run it. Merging would round it in half precision."""
    try:
        import peft
    except ImportError:
        raise EvidenceError(f"`lora` needs peft. {_INSTALL}") from None
    if not all((lora.folder / n).exists() for n in (LORA_CONFIG, "adapter_model.safetensors")):
        raise InputError(
            f"{lora.source} lacks {LORA_CONFIG} or adapter_model.safetensors. "
            "Give the folder that peft's save_pretrained wrote."
        )
    try:
        config: Any = peft.PeftConfig.from_pretrained(str(lora.folder))
        if config.peft_type != "LORA" or getattr(config, "alora_invocation_tokens", None):
            raise ValueError("it is no plain LoRA adapter; merge it into its model")
        adapted = peft.PeftModel(network, config)
        loaded = adapted.load_adapter(str(lora.folder), "default", torch_device="cpu")
    except Exception as error:
        raise EvidenceError(f"peft cannot apply {lora.source}: {_brief(error)}") from error
    # peft only warns of these, and would leave the base model in the adapter's place.
    if unmatched := [*loaded.missing_keys, *loaded.unexpected_keys]:
        raise EvidenceError(
            f"{lora.source} does not fit this model: {len(unmatched)} weights are missing or "
            f"unused, such as {unmatched[0]}. Check that `source` is the adapter's base model."
        )
    return adapted.get_base_model()


def _brief(error: Exception) -> str:
    """Some errors go on to list every architecture that transformers knows."""
    return " ".join(str(error).strip().splitlines()[:2])[:300]
