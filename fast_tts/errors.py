"""The errors that fast_tts raises. Each message is one line: the cause, then what to do."""


class FastTTSError(Exception):
    """Base of every error below."""


class InputError(FastTTSError, ValueError):
    """The text, the voice or an option cannot be used."""


class CompatibilityError(FastTTSError, RuntimeError):
    """An installed package is not one that fast_tts can work with."""


class ModelError(FastTTSError, RuntimeError):
    """The checkpoint cannot be found, downloaded or loaded."""


class GenerationError(FastTTSError, RuntimeError):
    """The model failed while it was speaking."""


class AudioDeviceError(FastTTSError, RuntimeError):
    """There is no usable audio output."""


class OutputError(FastTTSError, OSError):
    """The audio file cannot be written."""


def wrap_error(error: Exception, kind: type[FastTTSError], summary: str) -> FastTTSError:
    """Another library's error as one of ours. Our own errors pass unchanged."""
    if isinstance(error, FastTTSError):
        return error
    wrapped = kind(f"{summary}: {first_line(error)}")
    wrapped.__cause__ = error
    return wrapped


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits inside one of ours."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
