"""The CPU's paths: bfloat16 weights read in place, int8, and threads."""

import copy
import sys
import threading
import time

import numba
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from fast_tts import FastTTS, GenerationError, InputError
from fast_tts._patch.kernels import Kernels, cpu
from fast_tts._patch.kernels.cpu import layers, overlap, trials
from fast_tts._patch.kernels.cpu.compiled import CompiledKernels
from fast_tts._patch.kernels.cpu.threads import on_temporary_thread
from fast_tts._patch.loading import load_model
from fast_tts._patch.runtime.runner import Runner
from fast_tts._patch.session import Session
from fast_tts.cli import main
from fast_tts.options import EngineOptions
from fast_tts.testing import make_checkpoint
from tests.support.speech import GREEDY, TEXT, clip, joined, one_pass, qwen_tts_codes, snr_db, speak

OUTLIER = 130_000


def runner_of(model):
    return Session(model).loop().runner


@pytest.mark.parametrize("rows", [1, 2, 5, 65])
@pytest.mark.parametrize(("quantize", "tolerance"), [(False, 1e-5), (True, 0.015)])
def test_matmuls_with_bfloat16_and_int8_weights(rows, quantize, tolerance):
    torch.manual_seed(0)
    kernels, x, scale = CompiledKernels(quantize), torch.randn(rows, 142), torch.randn(142)
    weights = [torch.randn(outputs, 142).bfloat16() for outputs in (35, 1, 6)]
    weights[0][3] = weights[0][:, 9] = 0
    expected = Kernels().norm_linear(x, scale, 1e-6, [weight.float() for weight in weights])
    got = kernels.norm_linear(x, scale, 1e-6, list(map(kernels.pack, weights)))
    assert (got - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("inputs", [6, 64, 142])
@pytest.mark.parametrize(
    ("dtype", "quantize"), [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)]
)
def test_a_rows_matmul_is_the_same_bits_in_any_batch(inputs, dtype, quantize):
    torch.manual_seed(0)
    kernels, x = CompiledKernels(quantize), torch.randn(11, inputs)
    for outputs in range(1, 10):
        weight = torch.randn(outputs, inputs).sign().to(dtype)  # int8 holds these exactly.
        packed = kernels.pack(weight)
        alone = torch.cat([kernels.linear(row[None], packed) for row in x])
        torch.testing.assert_close(alone, x @ weight.float().T, atol=2e-3 if quantize else 1e-4, rtol=0)
        assert all(kernels.linear(x[:rows], packed).equal(alone[:rows]) for rows in range(2, 12))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_keeps_the_small_outputs_beside_outliers(dtype):
    torch.manual_seed(0)
    kernels, x, weight = CompiledKernels(quantize=True), torch.randn(3, 512), torch.randn(64, 512)
    # Each huge activation feeds one output, as massive activations do, and leaves the others nearly alone.
    for output, column in enumerate((100, 301)):
        x[:2, column] = OUTLIER
        weight[:, column] /= OUTLIER
        weight[output, column] = 50
    out, weight = torch.zeros(3, 64), weight.to(dtype)
    kernels.add_linear_(out, x, kernels.pack(weight))
    expected = x @ weight.float().T
    for outputs in (slice(2), slice(2, None)):
        assert ((out - expected)[:, outputs].norm(dim=1) < 0.02 * expected[:, outputs].norm(dim=1)).all()


@pytest.mark.parametrize("size", ["tiny", "tiny-wide"])
def test_the_default_reads_bfloat16_in_place_and_gives_float32s_codes(
    checkpoint, shared_model, made_codes, size
):
    model, exact = load_model(checkpoint(size=size), "cpu"), shared_model(size=size)
    audio = joined(speak(model, frames=12, **GREEDY))
    expected = qwen_tts_codes(exact, "generate_custom_voice", TEXT, "Sohee", max_new_tokens=13, **GREEDY)
    assert made_codes[-1].equal(expected)
    assert snr_db(one_pass(exact, expected), audio) > 80

    talker = model.model.talker
    assert {weight.dtype for weight in talker.parameters()} == {torch.bfloat16}
    ours = runner_of(model).talker.transformer.layers[1].down.packed
    assert ours.ctypes.data == talker.model.layers[1].mlp.down_proj.weight.data_ptr()


def test_the_default_encodes_a_clip_in_float32(checkpoint, shared_model):
    options = {"ref_audio": clip(), "ref_text": "Hello world", "seed": 1, "max_new_tokens": 6}
    default, exact = (
        joined(model.generate_voice_clone_streaming(TEXT, **options))
        for model in (load_model(checkpoint("base"), "cpu"), shared_model("base"))
    )
    assert snr_db(exact, default) > 80


def test_a_float32_checkpoint_is_not_rounded(tmp_path):
    file = make_checkpoint(tmp_path) / "model.safetensors"
    weights = {name: weight.float() * 1.001 for name, weight in load_file(file).items()}
    save_file(weights, file, {"format": "pt"})
    assert load_model(tmp_path, "cpu").model.talker.codec_head.weight.equal(
        weights["talker.codec_head.weight"]
    )


@pytest.mark.parametrize(
    ("seconds", "dtype"),
    [
        (lambda now: 1.5, torch.float32),
        (lambda now: 1.1, torch.bfloat16),
        (lambda now: 3 if now < 60 else 0.5, torch.bfloat16),  # A busy spell at the start.
    ],
)
def test_float32_is_chosen_where_it_is_clearly_faster(checkpoint, monkeypatch, empty_cache, seconds, dtype):
    clock = [0.0]

    def linear(kernels, x, weight):
        clock[0] += seconds(clock[0]) if weight.dtype == torch.bfloat16 else 1

    cpu.compiled_kernels_work()
    monkeypatch.setattr(trials, "_TIMED_WEIGHTS", 5000)
    monkeypatch.setattr(trials, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(CompiledKernels, "linear", linear)
    assert load_model(checkpoint(), "cpu").model.talker.dtype == dtype
    timed = clock[0]
    assert (load_model(checkpoint(), "cpu").model.talker.dtype, clock[0]) == (dtype, timed)


@pytest.mark.parametrize(
    ("fault", "cause"), [(None, "not callable"), (lambda *_: None, "differ from the plain")]
)
def test_kernels_that_fail_give_one_warning_and_torchs_run(
    checkpoint, model, monkeypatch, caplog, fault, cause
):
    expected = joined(speak(model, seed=1))
    monkeypatch.setattr(layers, "run_layers", fault)
    monkeypatch.setattr(cpu, "_work", None)
    assert snr_db(expected, joined(speak(load_model(checkpoint(), "cpu"), seed=1))) > 80
    (message,) = caplog.messages
    assert cause in message


def plant_outliers(model):
    """As massive activations arise: a channel that is always high drives one FFN unit past 130,000."""
    talker = model.model.talker
    predictor = talker.code_predictor
    for table in (talker.model.codec_embedding, *predictor.model.codec_embedding):
        table.weight.data[:, 0] += 4
    if hasattr(predictor.small_to_mtp_projection, "bias"):
        predictor.small_to_mtp_projection.bias.data[0] += 4
    mlp = predictor.model.layers[0].mlp
    mlp.gate_proj.weight.data[0, 0] = mlp.up_proj.weight.data[0, 0] = 128
    mlp.down_proj.weight.data[:, 0] /= OUTLIER
    mlp.down_proj.weight.data[5, 0] = 1e-4


@pytest.mark.parametrize("outliers", [False, True])
@pytest.mark.parametrize("size", ["tiny", "tiny-wide"])
def test_fed_the_same_codes_int8_logits_keep_a_cosine_of_0_999(checkpoint, monkeypatch, size, outliers):
    model = load_model(checkpoint(size=size), "cpu")
    if outliers:
        plant_outliers(model)
    assert cpu.compiled_kernels_work()  # Now, since its trial samples too.
    exact, quantised, peaks = [], [], []
    sample, add_linear = CompiledKernels.sample, CompiledKernels.add_linear_
    run_layers = CompiledKernels.run_layers_

    def sample_the_exact_code(kernels, logits, *rest, **options):
        notes = quantised if kernels.quantizes else exact
        notes.append(logits.clone())
        return sample(kernels, exact[len(notes) - 1], *rest, **options)

    def note_the_peak(kernels, residual, x, weight):
        peaks.append(x.abs().max())
        add_linear(kernels, residual, x, weight)

    monkeypatch.setattr(CompiledKernels, "sample", sample_the_exact_code)
    monkeypatch.setattr(CompiledKernels, "add_linear_", note_the_peak)
    for quantize in (None, "int8"):
        # The plain loop shows the peaks.
        monkeypatch.setattr(CompiledKernels, "run_layers_", run_layers if quantize else Kernels.run_layers_)
        model.prepare_streaming(quantize=quantize)
        list(speak(model, frames=10, seed=1))
    cosines = torch.cat([torch.cosine_similarity(*pair) for pair in zip(exact, quantised, strict=True)])
    assert len(cosines) == 10 * 16 + 1
    assert 0.999 < cosines.min() < 0.999999
    assert (max(peaks) > OUTLIER) == outliers


def test_int8_leaves_the_users_model_as_it_was(own_model, model):
    before = copy.deepcopy(own_model.model.state_dict())
    own_model.prepare_streaming(quantize="int8")
    assert runner_of(own_model).predictor._transformer.layers[0].down.packed.dtype == "int8"
    assert runner_of(own_model).codec._transformer.layers[0].down.packed.dtype == "float32"
    list(speak(own_model))
    torch.testing.assert_close(own_model.model.state_dict(), before, atol=0, rtol=0)
    own_model.prepare_streaming()
    assert (joined(speak(own_model, seed=1)) == joined(speak(model, seed=1))).all()


def test_several_slots_share_one_read_of_the_weights(own_model, monkeypatch):
    own_model.prepare_streaming(max_streams=3)
    runner, rows, add_matmul = runner_of(own_model), [], layers.run_layers
    monkeypatch.setattr(
        layers, "run_layers", lambda out, *rest: rows.append(len(out)) or add_matmul(out, *rest)
    )
    with torch.inference_mode():
        runner.advance([0], 1)
        alone, rows[:] = len(rows), []
        runner.advance([0, 1, 2], 1)
    assert (len(rows), set(rows)) == (alone, {3, 6})


@pytest.mark.skipif(
    numba.config.NUMBA_NUM_THREADS < 2 or sys.platform != "linux", reason="needs two cores and OpenMP"
)
def test_an_overlapped_codec_gives_the_same_audio_and_survives_cancelling_and_failing(own_model, monkeypatch):
    own_model.prepare_streaming(threads=2)
    expected, threads, start_decode = joined(speak(own_model, frames=30, seed=1)), [], Runner.start_decode

    def decode_slowly(*arguments):
        threads.append(threading.current_thread().name.removeprefix("fast-tts-"))
        time.sleep(0.02)  # So that the next frames are made meanwhile.
        return start_decode(*arguments) if len(threads) < 1000 else 1 / 0

    monkeypatch.setattr(overlap, "_FEWEST_THREADS", 2)
    monkeypatch.setattr(Runner, "start_decode", decode_slowly)
    assert (joined(speak(own_model, frames=30, seed=1)) == expected).all()
    assert threads == ["step", *["codec"] * 4, "step"]

    cancelled = speak(own_model, frames=300)
    next(cancelled), next(cancelled), cancelled.close()
    failing = speak(own_model, frames=300)
    next(failing), next(failing), threads.extend([""] * 1000)
    with pytest.raises(GenerationError, match="division by zero"):
        list(failing)
    threads.clear()
    assert (joined(speak(own_model, frames=30, seed=1)) == expected).all()
    assert Session(own_model).loop().call(numba.get_num_threads) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which pages are a file's")
def test_quantising_gives_back_a_files_pages_but_never_changed_ones(tmp_path):
    save_file({"a": torch.ones(4096, 2048), "b": torch.ones(1024, 2048)}, tmp_path / "w")
    weights, process = load_file(tmp_path / "w"), psutil.Process()
    weights["b"][500] = 3

    def resident():
        return sum(area.rss for area in process.memory_maps() if area.path == str(tmp_path / "w"))

    assert (weights["a"].sum(), resident() > 32e6) == (4096 * 2048, True)
    for weight in weights.values():
        CompiledKernels(quantize=True).pack(weight)
    assert resident() < 16e6
    assert (weights["a"].mean(), weights["b"][500].mean()) == (1, 3)


def test_threads_are_the_step_loops_own(checkpoint, monkeypatch):
    def settings():
        return torch.get_num_threads(), on_temporary_thread(torch.get_num_threads)

    before, seen, advance = settings(), set(), Runner.advance

    def note_threads(*arguments):
        seen.add((threading.current_thread().name, torch.get_num_threads(), numba.get_num_threads()))
        advance(*arguments)

    monkeypatch.setattr(Runner, "advance", note_threads)
    wanted = before[0] + 1
    FastTTS(checkpoint(), "cpu", threads=wanted).synthesize("Hello", max_new_tokens=2)
    assert seen == {("fast-tts-step", wanted, min(wanted, numba.config.NUMBA_NUM_THREADS))}
    assert settings() == before


@pytest.mark.parametrize(
    "options", [{"quantize": "int4"}, {"quantize": True}, {"threads": 0}, {"threads": "2"}]
)
def test_bad_options_are_refused_before_loading(options):
    with pytest.raises(InputError, match=next(iter(options))):
        FastTTS("./nowhere", **options)


def test_int8_is_refused_on_mps():
    with pytest.raises(InputError, match="int8 does not run on MPS"):
        EngineOptions(quantize="int8").check_device("mps")


@pytest.mark.parametrize(("flags", "named"), [([], b"cpu, int8"), (["--quantize=none"], b"cpu, bfloat16")])
def test_the_commands_last_line_names_the_device_and_the_weights(checkpoint, capsysbinary, flags, named):
    assert (
        main(
            [
                "--text=Hello",
                f"--model={checkpoint()}",
                "--torch-device=cpu",
                "--max-new-tokens=2",
                "-o",
                "-",
                *flags,
            ]
        )
        == 0
    )
    assert named in capsysbinary.readouterr().err.splitlines()[-1]
