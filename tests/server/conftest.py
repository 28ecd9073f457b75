import pytest
from support.servers import run_test_server


@pytest.fixture(scope="module")
def client(analyzer):
    with run_test_server(analyzer) as test_client:
        yield test_client
