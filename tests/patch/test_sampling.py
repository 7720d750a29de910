import numpy as np
import pytest
import torch
from transformers import generation

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.sampling import Sampling
from fast_tts._patch.runtime import runner
from tests.support.sampling import sampler_with
from tests.support.speech import GREEDY, TEXT, joined, qwen_tts_codes, speak

CPU = torch.device("cpu")
ROW = slice(0, 1)


def sampler_for(sampling, vocabulary, codes_per_step=1, seed=0):
    return sampler_with([sampling], codes_per_step, vocabulary, CPU, seed)


def sample(logits, sampling, count):
    sampler = sampler_for(sampling, len(logits))
    rule = sampler.rule(ROW)._replace(last_rank=sampler.rule(ROW).last_rank.expand(count, 1))
    noise = sampler.noise(ROW, torch.arange(count)).values[0]
    return Kernels().gumbel_argmax(logits.expand(count, -1), rule, noise)[0][:, 0]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(0.9, 50, 1.0), (1.0, 0, 1.0), (0.5, 5, 1.0), (1.7, 0, 0.6), (1.2, 12, 0.8), (1.0, 999, 0.0)],
)
def test_sampling_follows_the_qwen_tts_processors(temperature, top_k, top_p):
    logits = torch.randn(64, generator=torch.Generator().manual_seed(1))
    processors = generation.LogitsProcessorList([generation.TemperatureLogitsWarper(temperature)])
    processors += [generation.TopKLogitsWarper(top_k)] if top_k else []
    processors += [generation.TopPLogitsWarper(top_p)] if top_p < 1 else []
    expected = processors(None, logits[None])[0].softmax(-1)

    count = 40_000
    seen = sample(logits, Sampling(True, temperature, top_k, top_p), count).bincount(minlength=64) / count
    assert (seen > 0).equal(expected > 0)
    assert ((seen - expected).abs() <= 4.5 * (expected * (1 - expected) / count).sqrt()).all()


def test_ties_at_top_k_are_all_kept_and_greedy_takes_the_first():
    logits = torch.tensor([0.0, 2.0, 1.0, 2.0, 1.0])
    assert sample(logits, Sampling(True, 1.0, 3, 1.0), 500).unique().tolist() == [1, 2, 3, 4]
    assert sample(logits, Sampling(False, 1.0, 3, 1.0), 50).unique().tolist() == [1]
    assert sample(logits, Sampling(True, 0.0, 3, 1.0), 50).unique().tolist() == [1]


def test_noise_is_independent_across_codes_frames_and_seeds():
    settings = Sampling(True, 1.0, 0, 1.0)
    noise = [sampler_for(settings, 2048, 15, seed).noise(ROW, torch.arange(3)) for seed in (0, 1)]
    rows = torch.cat([values for each in noise for values in each.values])
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 0.11
    assert rows.mean().item() == pytest.approx(np.euler_gamma, abs=0.02)


def test_each_sample_is_from_the_distribution_that_qwen_tts_would_use(own_model, made_codes, monkeypatch):
    """qwen-tts is made to sample our codes, and shows its probabilities for each of them."""
    options = {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "repetition_penalty": 0.8}
    options |= {"subtalker_temperature": 1.3, "subtalker_top_k": 7, "subtalker_top_p": 0.8}
    monkeypatch.setattr(runner, "kernels_for", lambda *_: Kernels())  # The others are held to these.
    model, ours, theirs, sample = own_model, [], [], Kernels.gumbel_argmax

    def note_ours(kernels, logits, rule, noise):
        # A code wins with overwhelming noise exactly if it was kept.
        candidates = logits[0].topk(30).indices
        probes = 1e6 * torch.eye(logits.shape[1])[candidates]
        many = rule._replace(last_rank=rule.last_rank.expand(30, 1))
        kept = sample(kernels, logits.expand(30, -1), many, probes)[0].unique()
        chances = torch.zeros(logits.shape[1]).index_put(
            (kept,), (logits / rule.temperature)[0, kept].softmax(0)
        )
        sampled = sample(kernels, logits, rule, noise)
        ours.append((chances, sampled[0]))
        return sampled

    def note_stocks(chances, num_samples):
        theirs.append(chances[0])
        return ours[len(theirs) - 1][1].clone()

    monkeypatch.setattr(Kernels, "gumbel_argmax", note_ours)
    list(speak(model, frames=8, seed=5, **options))
    monkeypatch.setattr(torch, "multinomial", note_stocks)
    codes = qwen_tts_codes(model, "generate_custom_voice", TEXT, "Sohee", max_new_tokens=9, **options)

    assert codes.equal(made_codes[-1])
    assert len(ours) == len(theirs) == 8 * 16 + 1
    for (our_chances, _), their_chances in zip(ours, theirs, strict=True):
        torch.testing.assert_close(our_chances, their_chances, atol=1e-4, rtol=0)


def test_a_seed_repeats_and_new_settings_take_effect(model, made_codes):
    for options in ({}, {"seed": 12}, {}, {"temperature": 3.0}, {"subtalker_temperature": 3.0}):
        list(speak(model, **{"seed": 11} | options))
    first, other, third, hot_talker, hot_predictor = made_codes
    assert first.equal(third)
    assert not first.equal(other)
    assert not first[:, 0].equal(hot_talker[:, 0])
    assert first[0, 0] == hot_predictor[0, 0]
    assert not first[0].equal(hot_predictor[0])


def test_without_a_seed_torchs_generator_decides(model):
    torch.manual_seed(4)
    first, second = joined(speak(model)), joined(speak(model))
    torch.manual_seed(4)
    assert np.array_equal(first, joined(speak(model)))
    assert not np.array_equal(first, second)


def test_defaults_come_from_the_checkpoint(own_model, model):
    own_model.generate_defaults |= GREEDY
    assert np.array_equal(joined(speak(own_model)), joined(speak(model, **GREEDY)))
