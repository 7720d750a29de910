"""Random series of runs, edits and accidents never lose audio, and end in the outputs of one clean run."""

import gc
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from fast_tts import InputError, OutputError, read_document
from fast_tts.audio.files import FORMATS, seconds_of
from tests.support.platforms import needs_posix

pytestmark = needs_posix

# With these, a segment's audio depends only on its words and its voice.
GREEDY = {"do_sample": False, "subtalker_dosample": False, "max_new_tokens": 2}
OUTPUTS = {"file": "w/a.flac", "folder": "w/c/", "batch": "w/c/"}
WATCHED = tuple(f"{os.sep}{name}{os.sep}" for name in ("jobs", "output", "_system"))


class Killed(BaseException):
    pass


@contextmanager
def accident(kind, line, generator):
    """It happens when the caller's thread has run so many lines of the code that writes."""
    import resource

    limits, size, left = resource.getrlimit(resource.RLIMIT_FSIZE), generator.choice([0, 2000, 30_000]), line

    def trace(frame, event, _):
        nonlocal left
        name = frame.f_code.co_filename
        if left < 0 or "fast_tts" not in name or not any(folder in name for folder in WATCHED):
            return None
        if event == "line" and (left := left - 1) < 0:
            if kind == "interrupt":
                signal.raise_signal(signal.SIGINT)
            elif kind == "full disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
            else:  # A kill leaves the files as they are at this moment.
                shutil.copytree("w", "killed")
                raise Killed
        return trace

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace if kind else None)
    try:
        with suppress(KeyboardInterrupt, Killed, *[OutputError] * (kind == "full disk")):
            yield
    finally:
        sys.settrace(None)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGINT, handler)
        gc.collect()  # As the end of a process would, this frees any lock.
    if Path("killed").exists():
        shutil.rmtree("w")
        Path("killed").rename("w")


class Project:
    def __init__(self, tts, kind):
        self.tts, self.kind = tts, kind
        self.parts = {name: f"The {name} train left." for name in ("one", "two", "three")}
        self.settings = {"speaker": "Ryan", "loudness": -20}

    def run(self, folder, chapters=None, on_made=lambda what, is_new: None, **options):
        source, output = (
            Path(folder, "a.csv" if self.kind == "batch" else "a.md"),
            folder + OUTPUTS[self.kind][1:],
        )
        options |= GREEDY | self.settings | ({} if self.kind == "file" else {"format": "flac"})
        if self.kind == "batch":
            source.write_text(
                "name,text\n" + "".join(f"{name},{text}\n" for name, text in self.parts.items())
            )

            def on_row(row, _):
                assert row.status in ("written", "done before"), row
                on_made(row.spoken, row.status == "written")

            return self.tts.save_batch(source, output, on_row=on_row, **options)
        parts = {"start": "It begins.", **self.parts, "end": "It is over."}
        source.write_text("".join(f"# Part {name}\n\n{text}\n\n" for name, text in parts.items()))

        def on_chunk(chunk):
            if chunk.is_final:
                on_made(chunk.segment, not chunk.is_reused)

        options |= {"subtitles": f"{folder}/a.srt"} if self.kind == "file" else {}
        return self.tts.save(read_document(source, chapters=chapters), output, on_chunk=on_chunk, **options)

    def clean(self, chapters=None):
        with tempfile.TemporaryDirectory() as folder:
            self.run(folder, chapters)
            return outputs(folder)


def outputs(folder):
    paths = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {p.relative_to(folder): p.read_bytes() for p in paths if p.suffix not in (".md", ".csv", ".jsonl")}


@pytest.mark.parametrize("kind", OUTPUTS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_no_finished_audio_is_lost(tts, kind, seed):
    Path("w").mkdir()
    project, generator, finished = Project(tts, kind), random.Random(f"{kind}{seed}"), {}
    made, redone = set(), False

    def on_made(words, is_new):
        key = words, project.settings["speaker"]
        assert redone or not (is_new and key in made), key
        if not Path("killed").exists():
            made.add(key)

    for step in range(12 if seed else 6):
        edit = generator.choice(["words", "insert", "delete", "speaker", "loudness", None, None, None])
        name = generator.choice(list(project.parts))
        if edit == "words":
            project.parts[name] = f"Train number {step} came."
        elif edit == "insert":
            project.parts = {f"new{step}": f"It is new in step {step}.", **project.parts}
        elif edit == "delete" and len(project.parts) > 1:
            del project.parts[name]
        elif edit == "speaker":
            project.settings["speaker"] = "Aiden" if project.settings["speaker"] == "Ryan" else "Ryan"
        elif edit == "loudness":
            project.settings["loudness"] -= 1
        if kind == "batch" and edit in ("speaker", "loudness"):  # A row has only its file.
            made.clear()
        chapters = generator.choice([None, None, "2", "1,3"]) if kind != "batch" else None
        redo = (
            {"redo": next(iter(project.parts)) if kind == "batch" else "2@0"}
            if generator.random() < 0.2
            else {}
        )
        trouble = generator.choice(["interrupt", "kill", "full disk", None])
        redone, is_complete = redone or bool(redo), False
        print(step, edit, chapters, redo, trouble)
        with accident(trouble, generator.randrange(4000 if kind != "batch" else 2500), generator):
            try:
                project.run("w", chapters, on_made, resume=True, **redo)
                is_complete = True
            except InputError as error:
                assert redo and ("redo" in str(error)), error

        now, clean = outputs("w"), project.clean(chapters if kind == "file" else None)
        for path, content in finished.items():
            is_stale = path not in clean and all(each in now for each in clean)
            assert now.get(path) in (content, clean.get(path, content)) or is_stale, path
        finished = {
            path: content for path, content in now.items() if content in (finished.get(path), clean.get(path))
        }
        redone &= not (is_complete and chapters is None)
        if kind != "batch" and not list(Path("w").rglob("*.resume")):  # It is all in the outputs.
            assert not made or all(path in finished for path in clean) or chapters
            made.clear()

    project.run("w", None, on_made, resume=True)
    assert {
        path: content for path, content in outputs("w").items() if path.suffix != ".resume"
    } == project.clean()


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("count", [8, pytest.param(500, marks=pytest.mark.slow)])
def test_signals_at_random_moments_are_never_lost_and_break_no_file(tts, suffix, count, caplog):
    def save():
        tts.save("One came. [pause 0.5s] Two came.", path, keep_resume=True, max_new_tokens=4)

    def note(*_):
        if is_armed:
            raised.append(True)
            raise KeyboardInterrupt

    path, generator, is_armed = Path(f"a{suffix}"), random.Random(suffix), False
    save()
    started = time.perf_counter()
    save()
    span, length = time.perf_counter() - started, seconds_of(path)
    handler, hook, unraisable = signal.signal(signal.SIGTERM, note), sys.unraisablehook, []
    sys.unraisablehook = unraisable.append
    try:
        for _ in range(count):
            kill = threading.Timer(generator.uniform(0, span), os.kill, [os.getpid(), signal.SIGTERM])
            raised, was_caught = [], False
            kill.start()
            try:
                is_armed = True
                save()
                is_armed = False
            except KeyboardInterrupt:
                was_caught = True
            is_armed = False
            kill.join()
            # Python itself drops one that arrives inside a finaliser. The command raises that one again.
            assert was_caught or not raised or "callback" not in str(unraisable.pop().err_msg)
            gc.collect()
            assert seconds_of(path) == length
            assert all(seconds_of(each) is not None for each in Path().glob("*.unfinished.*"))
    finally:
        signal.signal(signal.SIGTERM, handler)
        sys.unraisablehook = hook
