"""The configs of synthetic checkpoints. The full sizes have the published shapes and token ids."""

from collections import defaultdict
from typing import Any

from fast_tts.checkpoint import BASE, CUSTOM_VOICE, VOICE_DESIGN

KINDS = (CUSTOM_VOICE, BASE, VOICE_DESIGN)
SIZES = ("tiny", "tiny-wide", "0.6B", "1.7B")

GENERATION = {
    "do_sample": True,
    "temperature": 0.9,
    "top_k": 50,
    "top_p": 1.0,
    "repetition_penalty": 1.05,
    "subtalker_dosample": True,
    "subtalker_temperature": 0.9,
    "subtalker_top_k": 50,
    "subtalker_top_p": 1.0,
    "max_new_tokens": 8192,
}
TINY_SPEAKER_ENCODER = {
    "enc_channels": [16, 16, 16, 16, 48],
    "enc_attention_channels": 8,
    "enc_se_channels": 8,
}
_LANGUAGES = {
    "english": 2050, "german": 2053, "spanish": 2054, "chinese": 2055, "japanese": 2058,
    "french": 2061, "korean": 2064, "russian": 2069, "italian": 2070, "portuguese": 2071,
}  # fmt: skip
_SPEAKERS = {
    "aiden": 2861, "sohee": 2864, "ono_anna": 2873, "eric": 2875, "dylan": 2878,
    "uncle_fu": 3010, "ryan": 3061, "vivian": 3065, "serena": 3066,
}  # fmt: skip
_DIALECTS = {"sichuan_dialect": 2062, "beijing_dialect": 2074}
_SPEAKER_DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}


def stack(layers: int, width: int, ffn: int, heads: int, kv_heads: int, head_dim: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
    }


# Tiny widths differ from one another, so that a swapped dimension cannot pass.
# "tiny-wide" is to "tiny" as the 1.7B is to the 0.6B: its talker is wider than its predictor.
_TALKERS = {
    "tiny": stack(2, 40, 56, 4, 2, 16),
    "tiny-wide": stack(2, 72, 88, 6, 2, 16),
    "0.6B": stack(28, 1024, 3072, 16, 8, 128),
    "1.7B": stack(28, 2048, 6144, 16, 8, 128),
}


def is_tiny(size: str) -> bool:
    return size.startswith("tiny")


def model_config(kind: str, size: str, token_ids: dict[str, int]) -> dict[str, Any]:
    tiny = is_tiny(size)
    speakers = _SPEAKERS if kind == CUSTOM_VOICE else {}
    shared = {"rms_norm_eps": 1e-6, "rope_theta": 1_000_000, "num_code_groups": 16, "sliding_window": None}
    predictor = stack(1, 40, 52, 4, 2, 8) if tiny else stack(5, 1024, 3072, 16, 8, 128)
    sections = [4, 2, 2] if tiny else [24, 20, 20]
    config: dict[str, Any] = {
        "architectures": ["Qwen3TTSForConditionalGeneration"],
        "model_type": "qwen3_tts",
        "tokenizer_type": "qwen3_tts_tokenizer_12hz",
        "transformers_version": "4.57.3",
        "tts_model_size": "0b6" if size in ("tiny", "0.6B") else "1b7",
        "tts_model_type": kind,
        "im_start_token_id": token_ids["<|im_start|>"],
        "im_end_token_id": token_ids["<|im_end|>"],
        "tts_pad_token_id": token_ids["<tts_pad>"],
        "tts_bos_token_id": token_ids["<tts_text_bos>"],
        "tts_eos_token_id": token_ids["<tts_text_eod>"],
        "talker_config": {
            **_TALKERS[size],
            **shared,
            "code_predictor_config": {**predictor, **shared, "vocab_size": 2048},
            "vocab_size": 3072,
            "text_vocab_size": max(token_ids.values()) + 1 if tiny else 151_936,
            "text_hidden_size": 28 if tiny else 2048,
            "rope_scaling": {"rope_type": "default", "interleaved": True, "mrope_section": sections},
            "codec_pad_id": 2148,
            "codec_bos_id": 2149,
            "codec_eos_token_id": 2150,
            "codec_think_id": 2154,
            "codec_nothink_id": 2155,
            "codec_think_bos_id": 2156,
            "codec_think_eos_id": 2157,
            "codec_language_id": _LANGUAGES | (_DIALECTS if speakers else {}),
            "spk_id": speakers,
            "spk_is_dialect": {name: _SPEAKER_DIALECTS.get(name, False) for name in speakers},
        },
    }
    if kind == BASE:
        config["speaker_encoder_config"] = {
            "enc_dim": _TALKERS[size]["hidden_size"],
            **(TINY_SPEAKER_ENCODER if tiny else {}),
        }
    return config


def codec_config(size: str) -> dict[str, Any]:
    """What is left out has its published value as qwen-tts's default."""
    if is_tiny(size):
        decoder = stack(2, 24, 36, 2, 2, 8) | {"latent_dim": 20, "codebook_dim": 12, "decoder_dim": 48}
        encoder = stack(1, 16, 24, 2, 2, 8) | {"num_filters": 2, "num_quantizers": 16, "upsample_groups": 16}
        encoder |= {"codebook_dim": 8, "vector_quantization_hidden_dimension": 8}
    else:
        decoder, encoder = stack(8, 512, 1024, 16, 16, 64) | {"codebook_dim": 512}, {}
    return {
        "architectures": ["Qwen3TTSTokenizerV2Model"],
        "model_type": "qwen3_tts_tokenizer_12hz",
        "decoder_config": decoder,
        "encoder_config": encoder,
    }


def synthetic_configs(size: str, kind: str = CUSTOM_VOICE) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's and the codec's config, for a use that needs no tokenizer."""
    return model_config(kind, size, defaultdict(int, padding=0)), codec_config(size)
