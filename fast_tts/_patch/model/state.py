"""The state that the talker and the predictor pass to each other, frame after frame."""

from typing import NamedTuple

import torch
from torch import Tensor


class FrameState(NamedTuple):
    """A row for each slot. A step does not change the rows that are not `running`."""

    running: Tensor  # bool, set by the host. The stop token clears it on the device.
    reference_frames: Tensor  # Set by the host: how many of `codes` are a clone's reference.
    status: Tensor  # [slots, 3]: the next three fields, so that the host can read them in one copy.
    frames: Tensor  # Generated so far.
    first_code: Tensor  # Of the next frame, or the stop token.
    failed: Tensor  # 1 once a NaN or an infinity has reached the logits.
    hidden: Tensor  # [slots, width]: the talker's last output.
    embedding: Tensor  # [slots, width]: the sum over the latest frame's codes.
    codes: Tensor  # [slots, max_seq_len, groups]: a clone's reference, and then the generated frames.

    @classmethod
    def allocate(
        cls, running: Tensor, reference_frames: Tensor, max_seq_len: int, groups: int, like: Tensor
    ) -> "FrameState":
        """`like` has the talker's width, its activations' dtype and its device."""
        slots = len(running)
        status = like.new_zeros(3, slots, dtype=torch.long)
        return cls(
            running=running,
            reference_frames=reference_frames,
            status=status.T,
            frames=status[0],
            first_code=status[1],
            failed=status[2],
            hidden=like.new_zeros(slots, len(like)),
            embedding=like.new_zeros(slots, len(like)),
            codes=like.new_zeros(slots, max_seq_len, groups, dtype=torch.long),
        )

    def view(self, rows: slice) -> "FrameState":
        return FrameState(*(tensor[rows] for tensor in self))

    def check_finite(self, scores: Tensor) -> None:
        self.failed.bitwise_or_(self.running & ~scores.isfinite().all(1))
