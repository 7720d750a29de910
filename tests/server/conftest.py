import pytest

from tests.support.server import serving


@pytest.fixture(scope="session")
def server(checkpoint):
    with serving(checkpoint(), max_streams=4) as client:
        yield client


@pytest.fixture(scope="session")
def cloning_server(checkpoint):
    with serving(checkpoint("base"), max_streams=1, max_upload_mb=2) as client:
        yield client


@pytest.fixture(scope="session")
def demo_server():
    with serving("demo", max_streams=2) as client:
        yield client


@pytest.fixture
def library_audio(server):
    """What the library says, on the server's own model."""
    return lambda text, **options: server.service.tts.synthesize(text, **options).audio
