"""A checkpoint's tensor sizes, without its weights, voices or token ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_STACK = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim"
_PREDICTOR = f"{_STACK} vocab_size num_code_groups"
_TALKER = f"{_PREDICTOR} text_hidden_size codec_eos_token_id"
_CODEC = f"""{_STACK} codebook_size codebook_dim latent_dim decoder_dim num_quantizers sliding_window
    upsample_rates upsampling_ratios"""


class Shapes(NamedTuple):
    """Each field holds keywords of qwen-tts's config class for that part."""

    talker: dict[str, Any]
    predictor: dict[str, Any]
    codec: dict[str, Any]

    @classmethod
    def of_model(cls, qwen_model: Any) -> "Shapes":
        return cls._of(qwen_model.talker.config, qwen_model.speech_tokenizer.model.decoder.config)

    @classmethod
    def of_configs(cls, config: Mapping[str, Any], codec_config: Mapping[str, Any]) -> "Shapes":
        """From the contents of the checkpoint's two `config.json` files."""
        from qwen_tts.core import Qwen3TTSTokenizerV2Config  # Late, because importing it applies the patch.
        from qwen_tts.core.models import Qwen3TTSConfig

        codec = Qwen3TTSTokenizerV2Config(**codec_config).decoder_config
        return cls._of(Qwen3TTSConfig(**config).talker_config, codec)

    @classmethod
    def _of(cls, talker: Any, codec: Any) -> "Shapes":
        parts = (talker, _TALKER), (talker.code_predictor_config, _PREDICTOR), (codec, _CODEC)
        return cls(*({n: getattr(c, n) for n in names.split() if hasattr(c, n)} for c, names in parts))

    def with_layers(self, most: int) -> "Shapes":
        return Shapes(*(part | {"num_hidden_layers": min(most, part["num_hidden_layers"])} for part in self))

    @property
    def layers_per_frame(self) -> int:
        passes = self.talker["num_code_groups"] - 1
        return self.talker["num_hidden_layers"] + passes * self.predictor["num_hidden_layers"]
