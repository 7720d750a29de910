import numpy as np
import torch

from fast_tts._patch.model.sampling import Sampler
from fast_tts._patch.model.transfer import InputBuffer


def sampler_with(rules, codes_per_step, vocabulary, device, first_seed=0):
    """A sampler with a slot for each rule, and a seed for each slot."""
    inputs = InputBuffer(4096, torch.device(device))
    sampler = Sampler(inputs, len(rules), codes_per_step, vocabulary)
    for slot, rule in enumerate(rules):
        sampler.configure(slot, rule, np.random.SeedSequence(first_seed + slot))
    inputs.upload(inputs.add(torch.bool, 1))
    return sampler
