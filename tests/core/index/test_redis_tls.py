"""With `rediss://`, the broker and the cache talk only to a Redis whose certificate is good."""

from contextlib import closing

import pytest
import trustme
from kombu.exceptions import OperationalError

from harness.processes import free_port
from harness.services import Redis
from haustra.errors import UnavailableError
from haustra.index.feature_cache import FeatureCache
from haustra.jobs.dispatch import WAKE_TASK, celery_app
from haustra.settings import Settings

pytestmark = pytest.mark.slow


@pytest.fixture(params=["system", "address"])
def settings_for(request, tmp_path, monkeypatch):
    """Starts a Redis with a certificate. The authority is known to the system, or in the URL."""
    authority, servers = trustme.CA(), []
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    if request.param == "system":
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    query = f"?ssl_ca_certs={trusted}" if request.param == "address" else ""

    def start(name, signer=authority):
        port, pem = free_port(), tmp_path / "redis.pem"
        signer.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem)
        files = "--tls-cert-file", pem, "--tls-key-file", pem
        servers.append(Redis("--tls-port", str(port), "--tls-auth-clients", "no", *files))
        url = f"rediss://127.0.0.1:{port}/0{query}"
        return Settings(data=tmp_path, database_url="postgresql://unused", redis_url=url)

    yield start
    for server in servers:
        server.close()


def use_broker(settings):
    with closing(celery_app(settings)) as app, app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        app.send_task(WAKE_TASK, connection=connection)


def use_cache(settings):
    FeatureCache(settings, None, "archive").clear()


def test_a_good_certificate_is_taken(settings_for):
    settings = settings_for("127.0.0.1")
    use_broker(settings)
    use_cache(settings)


@pytest.mark.parametrize("fault", ["another authority", "another name"])
def test_a_bad_certificate_is_refused(settings_for, fault):
    if fault == "another name":
        settings = settings_for("elsewhere.example")
    else:
        settings = settings_for("127.0.0.1", trustme.CA())
    with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
        use_broker(settings)
    with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        use_cache(settings)
