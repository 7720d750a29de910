from tests.server.conftest import demo_server as demo_server
