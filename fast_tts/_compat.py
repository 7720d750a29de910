"""Checks the installed versions, and the parts of qwen-tts that we use, before any weights load."""

import gc
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from importlib import import_module, metadata
from operator import attrgetter
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fast_tts.errors import CompatibilityError, first_line

# transformers 5 can load the model and then speak garbage.
SUPPORTED_VERSIONS = {"qwen-tts": ">=0.1.1,<0.2", "transformers": ">=4.57,<5", "torch": ">=2.5.1"}
_REINSTALL_QWEN_TTS = 'pip install --force-reinstall --no-deps "qwen-tts==0.1.1"'

_LAYER = """input_layernorm.weight post_attention_layernorm.weight mlp.gate_proj.weight mlp.up_proj.weight
    mlp.down_proj.weight self_attn.q_proj.weight self_attn.k_proj.weight self_attn.v_proj.weight
    self_attn.o_proj.weight"""
_QWEN_LAYER = f"{_LAYER} self_attn.q_norm.weight self_attn.k_norm.weight"
_TRANSFORMER_CONFIG = """num_attention_heads num_key_value_heads num_hidden_layers rms_norm_eps rope_theta
    hidden_size hidden_act attention_bias"""
# Each path in `_meta_objects()`, with the attributes that we read under it.
_RELIED_ON = {
    "wrapper": "from_pretrained create_voice_clone_prompt _merge_generate_kwargs",
    "item": "ref_code ref_spk_embedding x_vector_only_mode icl_mode ref_text",
    "model": "speech_tokenizer speaker_encoder_sample_rate",
    "model.config": """tts_model_type tts_model_size tokenizer_type im_start_token_id im_end_token_id
        tts_bos_token_id tts_eos_token_id tts_pad_token_id""",
    "model.talker": """codec_head.weight model.norm.weight model.codec_embedding.weight
        model.text_embedding.weight text_projection.linear_fc1 text_projection.linear_fc2
        text_projection.act_fn""",
    "model.talker.config": f"""{_TRANSFORMER_CONFIG} head_dim vocab_size num_code_groups spk_id spk_is_dialect
        codec_language_id codec_bos_id codec_eos_token_id codec_pad_id codec_think_id codec_nothink_id
        codec_think_bos_id codec_think_eos_id sliding_window rope_scaling""",
    "model.talker.model.layers.0": _QWEN_LAYER,
    "model.talker.code_predictor": """lm_head.0.weight small_to_mtp_projection model.norm.weight
        model.codec_embedding.0.weight""",
    "model.talker.code_predictor.config": f"{_TRANSFORMER_CONFIG} head_dim vocab_size sliding_window",
    "model.talker.code_predictor.model.layers.0": _QWEN_LAYER,
    "codec": """pre_conv.conv pre_transformer.input_proj pre_transformer.output_proj pre_transformer.norm
        upsample.0.0.conv decoder.0.conv decoder.5.alpha decoder.5.beta decoder.6.conv
        quantizer.rvq_first.output_proj quantizer.rvq_rest.output_proj""",
    "codec.config": f"{_TRANSFORMER_CONFIG} sliding_window codebook_size",
    "codec.quantizer.rvq_rest.vq.layers.0._codebook": "embedding_sum cluster_usage epsilon",
    "codec.pre_transformer.layers.0": f"{_LAYER} self_attn_layer_scale.scale mlp_layer_scale.scale",
    "codec.upsample.0.1": "dwconv.conv norm pwconv1 pwconv2 gamma",
    "codec.decoder.1.block": "0.alpha 0.no_div_by_zero 1.conv 2.act1 2.conv1.conv 2.act2 2.conv2.conv",
}


def import_qwen_tts() -> Any:
    """Import qwen-tts without its banners about sox and flash-attn, which the 12 Hz models do not need."""
    check_versions()
    if "qwen_tts" not in sys.modules:
        try:
            with without_garbage_collection():
                _import_torchaudio()
                import_module("transformers.modeling_utils")  # The slow part, while stdout is the user's.
                with _stderr_closed():
                    import_module("sox")
                with redirect_stdout(io.StringIO()):
                    import_module("qwen_tts")
        except CompatibilityError:
            raise
        except (ImportError, OSError, RuntimeError) as error:
            advice = "reinstall in a new environment"
            if "no locator available" in str(error) or "temporary directory" in str(error):
                advice = "set TMPDIR to a writable folder"
            raise CompatibilityError(f"qwen-tts does not import ({first_line(error)}); {advice}") from error
    return import_module("qwen_tts")


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause the collector around work that makes millions of objects, and almost no garbage."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            if not gc.get_freeze_count():  # What the program has frozen stays so.
                gc.freeze()
                gc.unfreeze()  # They are now old objects, which the next collections do not walk.
            gc.enable()


@cache
def check() -> None:
    """Refuse an installation that would fail later, or speak wrongly. qwen-tts must be imported."""
    check_versions()
    try:
        objects = _meta_objects()
        for owner, names in _RELIED_ON.items():
            attrgetter(*(f"{owner}.{name}" for name in names.split()))(objects)
    except (ImportError, AttributeError, TypeError, KeyError) as error:
        message = f"qwen-tts is not as fast_tts expects ({first_line(error)}); run: {_REINSTALL_QWEN_TTS}"
        raise CompatibilityError(message) from error


def check_versions() -> None:
    if installed_version("qwen3-tts-streaming"):
        raise CompatibilityError(
            "qwen3-tts-streaming is installed, and shares the fast_tts folder; "
            "run: pip uninstall qwen3-tts-streaming, then install this package again"
        )
    if installed_version("qwen-tts-hf"):
        # Uninstalling it deletes qwen-tts's files too, and it has brought transformers 5.
        raise CompatibilityError(
            "qwen-tts-hf is installed, and has overwritten the files of qwen-tts; "
            "run: pip uninstall -y qwen-tts-hf qwen-tts, "
            f'then: pip install "qwen-tts{SUPPORTED_VERSIONS["qwen-tts"]}"; '
            "faster-qwen3-tts needs qwen-tts-hf, so give that an environment of its own"
        )
    for name, supported in SUPPORTED_VERSIONS.items():
        version = installed_version(name)
        if version is None or Version(version).base_version not in SpecifierSet(supported):
            found = f"{name} {version} is not supported" if version else f"{name} is not installed"
            raise CompatibilityError(f'{found}; run: pip install "{name}{supported}"')


def installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _import_torchaudio() -> None:
    try:
        import_module("torchaudio")
    except (ImportError, OSError, RuntimeError) as error:
        audio_version, torch_version = installed_version("torchaudio"), installed_version("torch")
        raise CompatibilityError(
            f"torchaudio {audio_version} does not load beside torch {torch_version}; "
            "install both from one index: pip install --force-reinstall torch torchaudio"
        ) from error


@contextmanager
def _stderr_closed() -> Iterator[None]:
    """sox complains twice: through a logger, and through a shell that writes to the descriptor."""
    logging.getLogger("sox").addFilter(lambda record: "could not be found" not in record.getMessage())
    if sys.__stderr__ is None:  # As under pythonw.
        yield
        return
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        saved = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _meta_objects() -> Any:
    """qwen-tts's own objects, with one layer, on the meta device."""
    from types import SimpleNamespace

    import torch
    from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
    from qwen_tts.core.tokenizer_12hz import modeling_qwen3_tts_tokenizer_v2 as codec
    from qwen_tts.inference.qwen3_tts_model import Qwen3TTSModel, VoiceClonePromptItem

    shallow = {"num_hidden_layers": 1, "head_dim": 8}
    talker = {"code_predictor_config": shallow, "spk_id": {}, "codec_language_id": {}, "text_vocab_size": 8}
    with torch.device("meta"):
        return SimpleNamespace(
            wrapper=Qwen3TTSModel,
            item=VoiceClonePromptItem(None, None, True, False),
            model=Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(talker_config=shallow | talker)),
            codec=codec.Qwen3TTSTokenizerV2Decoder(
                codec.Qwen3TTSTokenizerV2DecoderConfig(codebook_dim=8, **shallow)
            ),
        )
