"""Train the demo's talker and predictor on random word sequences, in every layout of prompt.

Clone prompts are among them, with references to be ignored, so the same weights serve the Base twin.
One attention head is taught to look at the word that is being spoken, as one does in the published models.
"""

import json
import random
import sys
from itertools import accumulate

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import Qwen2TokenizerFast
from transformers.models.qwen2.modeling_qwen2 import rotate_half

from fast_tts import apply_patch
from fast_tts._patch.model.prompt import NOTHING, PromptBuilder, Reference
from fast_tts.checkpoint import CUSTOM_VOICE
from fast_tts.demo import DEMO_FILES, REFERENCE_TEXT
from fast_tts.demo.codec import CODEBOOK_SIZE, frame_codes
from fast_tts.testing import configs
from fast_tts.testing.checkpoints import start_model
from fast_tts.testing.tokenizer import write_tokenizer
from fast_tts.text.words import DIGITS, words_of

STEPS, BATCH, WIDTH, MOST_WORDS = 4000, 24, 96, 8
FRAME_COUNTS = json.loads((DEMO_FILES / "words.json").read_text())
WORDS = list(FRAME_COUNTS)
# Frame 0 is silence, and is all that the twin's encoder makes of a reference.
FRAMES = {
    word: list(range(end - FRAME_COUNTS[word] + 1, end + 1))
    for word, end in zip(WORDS, accumulate(FRAME_COUNTS.values()), strict=True)
}
CODES = frame_codes()
IGNORED = -100
ALIGNMENT_LAYER, ALIGNMENT_HEAD = 2, 0


def demo_config(token_ids):
    config = configs.model_config(CUSTOM_VOICE, "tiny", token_ids)
    talker = config["talker_config"]
    talker |= configs.stack(4, WIDTH, 176, 4, 4, 24) | {"text_hidden_size": 32, "rope_theta": 10_000}
    talker["rope_scaling"]["mrope_section"] = [4, 4, 4]
    talker["code_predictor_config"] |= configs.stack(2, 32, 64, 2, 2, 16) | {"vocab_size": CODEBOOK_SIZE}
    # The control tokens follow the smaller codebook down. Every speaker's name leads to the one voice.
    shift = 2048 - CODEBOOK_SIZE
    talker |= {
        name: value - shift
        for name, value in talker.items()
        if name.startswith("codec_") and name != "codec_language_id"
    }
    talker["vocab_size"] -= shift
    talker["codec_language_id"] = {"english": talker["codec_language_id"]["english"] - shift}
    talker["spk_id"] = dict.fromkeys(talker["spk_id"], talker["spk_id"]["sohee"] - shift)
    talker["spk_is_dialect"] = dict.fromkeys(talker["spk_id"], False)
    return config | {"demo": {"words": WORDS, "most_words": MOST_WORDS}}


def token_classes(tokenizer, added):
    """Each word's spellings share an embedding, 1 and up. Class 0 is all text that is not spoken."""
    classes = torch.zeros(len(tokenizer), dtype=torch.long)
    for token in range(len(tokenizer)):
        text = tokenizer.decode([token]).strip()
        if text.isalnum() and len(heard := words_of(text)) == 1 and heard[0] in WORDS:
            classes[token] = 1 + WORDS.index(heard[0])
    for number, token in enumerate(added.values()):
        classes[token] = 1 + len(WORDS) + number
    return classes


def random_text(rng, most_words):
    choices = rng.sample(WORDS, rng.choice([1, 2, 3, 5, *[len(WORDS)] * 5]))  # Repeats are the hard case.
    words = rng.choices(choices, k=max(rng.randint(1, most_words), rng.randint(1, most_words)))
    if rng.random() < 0.5:
        return words, " ".join(words)
    written = [str(DIGITS.index(word)) if word in DIGITS and rng.random() < 0.3 else word for word in words]
    return words, " ".join(word + rng.choice(["", "", "", ",", "."]) for word in written)


def random_batch(rng, prompts, stop_token, most_words):
    """For each position: its text id, codec id, frame, next code, and how many words have been begun."""
    kind, whole_text_first = (
        rng.choices(["preset", "embedding", "transcript"], [5, 1, 3])[0],
        rng.random() < 0.7,
    )
    rows = []
    for _ in range(BATCH):
        words, text = random_text(rng, most_words)
        voice = {"speaker": "sohee"}
        if kind != "preset":
            codes = np.zeros((rng.randint(4, 60), 16)) if kind == "transcript" else None
            voice = {"reference": Reference(None, codes, " my" * rng.randint(1, 20))}
        prompt = prompts.build(text, rng.choice(["auto", "english"]), whole_text_first, **voice)
        frames = [frame for word in words for frame in FRAMES[word]]
        heard = len(codes) if kind == "transcript" else 0
        later = [prompt.later_text_ids[min(i, len(prompt.later_text_ids) - 1)] for i in range(len(frames))]
        columns = (
            prompt.text_ids + later,
            prompt.codec_ids + [NOTHING] * len(frames),
            [NOTHING] * (len(prompt) - heard) + [0] * heard + frames,
            [IGNORED] * (len(prompt) - 1) + [*frames, stop_token],
            [0] * len(prompt) + [count for count, word in enumerate(words, 1) for _ in FRAMES[word]],
        )
        rows.append(torch.tensor(columns).T)
    batch = pad_sequence(rows, batch_first=True, padding_value=IGNORED)
    return batch.unbind(2)


class Trainee(nn.Module):
    def __init__(self, talker, classes):
        super().__init__()
        self.talker, self.classes = talker, classes
        self.text = nn.Embedding(int(classes.max()) + 1, talker.config.text_hidden_size)
        # Asking a middle layer to count the words read and spoken teaches alignment far sooner.
        self.counter = nn.Linear(WIDTH, 2 * (MOST_WORDS + 2))
        for layer in (talker.text_projection.linear_fc1, talker.text_projection.linear_fc2):
            layer.reset_parameters()
        nn.init.normal_(talker.model.codec_embedding.weight, std=0.15)

    def alignment_loss(self, layer_input, is_wanted):
        """`is_wanted` is [rows, queries, keys]. Its rows without any key are left out."""
        model, layer = self.talker.model, self.talker.model.layers[ALIGNMENT_LAYER]
        attention, x = layer.self_attn, layer.input_layernorm(layer_input)
        positions = torch.arange(x.shape[1])
        cos, sin = (each[0] for each in model.rotary_emb(x, positions.expand(3, 1, -1)))
        query, key = (
            norm(projection(x).unflatten(2, (-1, attention.head_dim))[:, :, ALIGNMENT_HEAD])
            for norm, projection in (
                (attention.q_norm, attention.q_proj),
                (attention.k_norm, attention.k_proj),
            )
        )
        query, key = (each * cos + rotate_half(each) * sin for each in (query, key))
        scores = (query @ key.mT * attention.scaling).masked_fill(positions > positions[:, None], -1e4)
        counts = is_wanted.any(2)
        return -scores[counts].log_softmax(1).masked_fill(~is_wanted[counts], -1e4).logsumexp(1).mean()

    def forward(self, text_ids, codec_ids, frames, targets, spoken):
        talker, classes = self.talker, self.classes[text_ids.clamp(min=0)]
        tables = [talker.model.codec_embedding, *talker.code_predictor.model.codec_embedding]
        by_group = torch.stack([table(codes) for table, codes in zip(tables, CODES.T, strict=True)], 1)
        x = talker.text_projection(self.text.weight)[classes]
        x = x + tables[0](codec_ids.clamp(min=0)) * (codec_ids >= 0)[..., None]
        x = x + F.embedding(frames.clamp(min=0), by_group.sum(1)) * (frames >= 0)[..., None]
        output = talker.model(inputs_embeds=x, use_cache=False, output_hidden_states=True)

        speaking, targets_by_position = targets != IGNORED, targets
        hidden, targets = output.last_hidden_state[speaking], targets[speaking]
        logits = F.linear(hidden, talker.codec_head.weight[: talker.config.codec_eos_token_id + 1])
        is_choice = torch.isin(targets, torch.tensor([f[0] for f in FRAMES.values()])) | (
            targets >= CODEBOOK_SIZE
        )
        losses = F.cross_entropy(logits, targets, reduction="none")

        is_word = (classes >= 1) & (classes <= len(WORDS))
        read = is_word.cumsum(1).masked_fill(spoken < 0, IGNORED)
        counts = self.counter(F.rms_norm(output.hidden_states[2], (WIDTH,))).unflatten(2, (2, -1))
        counting = F.cross_entropy(counts.flatten(0, 2), torch.stack([read, spoken], 2).flatten())

        # The step that chooses a frame looks at that frame's word. One that stops looks at the last word.
        next_word = torch.maximum(spoken, spoken.roll(-1, 1) * (targets_by_position < CODEBOOK_SIZE))
        is_wanted = speaking[:, :, None] & is_word[:, None] & (read[:, None] == next_word[:, :, None])
        aligning = self.alignment_loss(output.hidden_states[ALIGNMENT_LAYER], is_wanted.tril())

        some = torch.multinomial((targets < CODEBOOK_SIZE).float(), 48, replacement=True)
        inputs = torch.cat([hidden[some, None].detach(), by_group[targets[some], :-1]], 1)
        predicted = talker.code_predictor.forward_finetune(inputs_embeds=inputs, use_cache=False).logits
        predicting = F.cross_entropy(predicted.flatten(0, 1), CODES[targets[some], 1:].flatten())

        wrong = (logits.argmax(1) != targets)[is_choice].float().mean()
        return losses[is_choice].mean() + losses.mean() + counting + aligning + predicting, wrong.item()


def main(steps):
    apply_patch()
    torch.manual_seed(0)
    rng = random.Random(0)
    spellings = [
        space + case(word) for word in WORDS for case in (str.lower, str.title) for space in ("", " ")
    ]
    added = write_tokenizer(DEMO_FILES, corpus=[*spellings, REFERENCE_TEXT, " my"])
    tokenizer = Qwen2TokenizerFast.from_pretrained(DEMO_FILES)
    model = start_model(
        DEMO_FILES,
        demo_config(added),
        configs.GENERATION | {"temperature": 0.3, "subtalker_temperature": 0.3},
    )
    prompts, trainee = (
        PromptBuilder(model.config, tokenizer),
        Trainee(model.talker, token_classes(tokenizer, added)),
    )

    optimizer = torch.optim.AdamW(trainee.parameters(), 3e-3, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-3, steps, pct_start=0.05, cycle_momentum=False
    )
    errors = []
    for step in range(1, steps + 1):
        most_words = min(MOST_WORDS + 1, 3 + 25 * step // steps)  # Sentences grow as it learns.
        loss, wrong = trainee(*random_batch(rng, prompts, model.talker.config.codec_eos_token_id, most_words))
        loss.backward()
        nn.utils.clip_grad_norm_(trainee.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        errors.append(wrong)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.4f}, wrong words {np.mean(errors[-100:]):.3%}", flush=True)

    model.talker.model.text_embedding.weight.data = trainee.text.weight.detach()[trainee.classes]
    weights = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    save_file(weights, DEMO_FILES / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else STEPS)
