"""A private PulseAudio server with silent outputs, which PortAudio plays on and the tests record."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from ctypes.util import find_library
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tests.support.speech import eventually

SINKS = {"mono": (24_000, 1), "stereo": (48_000, 2)}
_ALSA_CONFIG = """
pcm.!default {
    type asym
    playback.pcm { type pulse device mono }
    capture.pcm { type pulse device mono.monitor }
}
pcm.studio { type pulse device stereo }
"""


def missing_package():
    if sys.platform != "linux":
        return "Linux"
    found = {
        "pulseaudio": shutil.which("pulseaudio"),
        "pulseaudio-utils": shutil.which("parec"),
        "libportaudio2": find_library("portaudio"),
        "libasound2-plugins": any(Path("/usr").glob("lib*/**/alsa-lib/libasound_module_pcm_pulse.so")),
    }
    return ", ".join(name for name, present in found.items() if not present)


def _rescan_outputs():
    import sounddevice

    sounddevice._terminate()
    sounddevice._initialize()


class SoundServer:
    def __enter__(self):
        self._folder = folder = Path(tempfile.mkdtemp())  # A socket's path must be short.
        (folder / "alsa.conf").write_text(_ALSA_CONFIG)
        self._variables = {
            "PULSE_SERVER": f"unix:{folder}/socket",
            "PULSE_COOKIE": f"{folder}/cookie",
            "ALSA_CONFIG_PATH": f"{folder}/alsa.conf",
        }
        modules = [f"module-native-protocol-unix socket={folder}/socket auth-anonymous=1"]
        for name, (rate, channels) in SINKS.items():  # Rewinds would lose each stream's first milliseconds.
            settings = f"sink_name={name} rate={rate} channels={channels} format=float32le norewinds=1"
            modules.insert(0, f"module-null-sink {settings}")
        private = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"), str(folder))
        private["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={folder}/none"
        self._daemon = subprocess.Popen(
            ["pulseaudio", "-n", "--exit-idle-time=-1", "--realtime=no", *(f"--load={m}" for m in modules)],
            env=os.environ | self._variables | private,
            stderr=subprocess.DEVNULL,
        )
        eventually((folder / "socket").exists)
        return self

    def __exit__(self, *exception):
        self._daemon.terminate()
        self._daemon.wait()
        shutil.rmtree(self._folder)

    @contextmanager
    def plugged_in(self):
        try:
            with patch.dict(os.environ, self._variables):
                _rescan_outputs()
                yield
        finally:
            _rescan_outputs()

    @contextmanager
    def recording(self, sink="mono"):
        """Yields a function that returns all that has been heard so far, [samples, channels]."""
        rate, channels = SINKS[sink]
        path = self._folder / "recording"
        command = ["parec", f"--device={sink}.monitor", "--raw", "--format=float32le", "--latency-msec=10"]

        def heard():
            data = path.read_bytes()
            return np.frombuffer(data[: len(data) - len(data) % (4 * channels)], "<f4").reshape(-1, channels)

        with path.open("wb") as file:
            recorder = subprocess.Popen([*command, f"--rate={rate}", f"--channels={channels}"], stdout=file)
        try:
            eventually(lambda: len(heard()))
            yield heard
            time.sleep(0.3)
        finally:
            recorder.terminate()
            recorder.wait()


def sound_of(recording):
    """The first channel, without the silence around it."""
    return np.trim_zeros(recording[:, 0])
