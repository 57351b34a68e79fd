"""The real web server over HTTPS, under a cap on memory: its limits, and Schemathesis's requests.

HAUSTRA_FUZZ_EXAMPLES=50 makes a wide run, in both ways of running.
"""

import json
import os
import socket
import ssl
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from pathlib import Path

import psutil
import pytest
import requests
import schemathesis
import trustme
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from schemathesis.errors import FailureGroup

from harness.deployment import Deployment
from harness.web import address_part, bearer, identifiers, routes, two_patients, web_server
from haustra.errors import InvalidInputError
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.web import limits, worker
from haustra_server.web.error_responses import Problem
from haustra_server.web.tls import check_transport
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

WIDE = int(os.environ.get("HAUSTRA_FUZZ_EXAMPLES", 0))
MOST_DATA = 4 << 30
"""Of address space for data, which counts the threads' whole stacks."""
MOST_RESIDENT = 1 << 30
PATIENCE = 60


class Site:
    def __init__(self, deployment, authority):
        self.deployment, self.authority = deployment, authority
        self.url = deployment.url.replace("http", "https")
        self.archive = open_archive(Settings(**deployment.settings))
        self.frames = two_patients(self.archive)
        self.trust = ssl.create_default_context()
        authority.configure_trust(self.trust)
        authority.cert_pem.write_to_path(deployment.folder / "ca.pem")
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, str(deployment.folder / "ca.pem")
        # A connection that is kept could run out just as it is used again.
        self.http.headers.update(bearer(self.archive), Connection="close")

    def ask(self, method, path, **options):
        return self.http.request(method, self.url + path, timeout=PATIENCE, **options)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.deployment.http_port), PATIENCE)

    def send(self, text):
        client = self.trust.wrap_socket(self.connect(), server_hostname="127.0.0.1")
        client.sendall(text.encode())
        return client

    def head(self, line, *more):
        token = f"Authorization: {self.http.headers['Authorization']}"
        return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", token, *more, "", ""])


def certify(authority, path):
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    return path


def refusal(client):
    with client:
        answer = HTTPResponse(client)
        answer.begin()
        problem = Problem.model_validate_json(answer.read())
    assert problem.status == answer.status
    return problem.status, problem.detail


@pytest.fixture(scope="module")
def site(urls, tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("https"), trustme.CA()
    pem = certify(authority, folder / "server.pem")
    deployment = Deployment(folder, http_tls_certificate=pem, log_level="DEBUG", **urls())
    made = Site(deployment, authority)
    with web_server(deployment) as master, made.http:
        assert made.ask("GET", "/healthz").ok
        [process] = psutil.Process(master.pid).children()
        process.rlimit(psutil.RLIMIT_DATA, (MOST_DATA, MOST_DATA))
        yield made
        status = Path(f"/proc/{process.pid}/status").read_text()
        assert int(status.split("VmHWM:")[1].split()[0]) << 10 < MOST_RESIDENT
    made.archive.database.engine.dispose()
    assert "GET /healthz 200" in deployment.log
    assert not any(identifiers(frame).search(deployment.log) for frame in made.frames)


if not WIDE:

    @pytest.fixture(scope="module")
    def urls():
        return dict


def test_only_https_is_served_and_a_renewed_certificate_needs_no_restart(site):
    def certificate():
        with site.send("") as client:
            return client.getpeercert()["serialNumber"]

    page = site.ask("GET", "/login")
    assert "Secure; HttpOnly" in page.headers["Set-Cookie"]
    assert "max-age" in page.headers["Strict-Transport-Security"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    with site.connect() as plain, suppress(ConnectionResetError):
        plain.sendall(site.head("GET /?q=Quixley").encode())
        assert b"HTTP" not in plain.recv(100)

    first, pem = certificate(), site.deployment.settings["http_tls_certificate"]
    pem.write_text("half written")
    assert certificate() == first
    certify(site.authority, pem)
    assert certificate() != first


def test_files_that_cannot_serve_and_plain_http_on_a_network_are_refused_at_the_start(tmp_path):
    authority, chain, key = trustme.CA(), tmp_path / "chain.pem", tmp_path / "key.pem"
    authority.issue_cert("localhost").cert_chain_pems[0].write_to_path(chain)
    authority.issue_cert("localhost").private_key_pem.write_to_path(key)
    for cause, given_settings in {
        "unencrypted": {"http_host": "0.0.0.0"},
        "Cannot read": {"http_tls_certificate": tmp_path / "missing"},
        "holds no private key": {"http_tls_certificate": chain},
        "holds no certificate": {"http_tls_certificate": key},
        "cannot be used together": {"http_tls_certificate": chain, "http_tls_key": key},
    }.items():
        with pytest.raises(InvalidInputError, match=cause):
            check_transport(Settings(**given_settings))
    check_transport(Settings(http_host="0.0.0.0", behind_tls_proxy=True))


def test_oversized_and_malformed_requests_are_refused_with_the_cause(site):
    def post(path, kind, length, body="", *more):
        sized = f"Content-Length: {length}" if length else "Transfer-Encoding: chunked"
        return site.head(f"POST {path}", f"Content-Type: {kind}", sized, *more) + body

    def lesion(body):
        return post("/api/v1/lesions", "application/json", len(body), body)

    def upload(path, body):
        return post(path, form, len(body + "--b--"), body + "--b--")

    def part(name, text=""):
        return f"--b\r\nContent-Disposition: form-data; {name}\r\n\r\n{text}\r\n"

    form, file = "multipart/form-data; boundary=b", part("name=file; filename=a.csv")
    # The large bodies are only announced: the refusal must not wait for them.
    for request, status, cause in [
        (site.head("GET /?q=Quixley" + "a" * 9000), 414, "8,190 bytes"),
        (site.head("GET /?q=Quixley", "A: " + "a" * 9000), 431, "8,190 bytes"),
        (site.head("GET /", *["A: a"] * 101), 431, "100 headers"),
        (site.head("GET /?q=Quixley Zed"), 400, "well-formed"),
        (site.head("GET /api/v1/studies?q=Quixley%00"), 400, "NUL"),
        (post("/api/v1/search", form, limits.MAX_REQUEST_BYTES + 1), 413, "67,108,864 bytes"),
        (upload("/api/v1/search", part("name=a") * 1001), 413, "1,000 parts"),
        (upload("/api/v1/search", part("")), 400, "no name"),
        (upload("/api/v1/opt-outs/import", file + part("name=column", "[" * 9999)), 400, "heading"),
        (post("/api/v1/lesions", "application/json", 1 << 40), 413, "4,194,304 bytes"),
        (post("/api/v1/lesions", "application/json", None, "Quixley\r\n"), 400, "malformed"),
        (lesion("[" * 10_000), 400, "recursion limit"),
        (lesion(json.dumps("[" * 10_000)), 400, "JSON object"),
        (lesion('{"note": "Quixley \\ud800"}'), 400, "not valid JSON"),
        (lesion('{"note": %s}' % ("9" * 10_000)), 400, "not valid JSON"),
    ]:
        found, detail = refusal(site.send(request))
        assert found == status and cause in detail, (request[:60], found, detail)


def test_slow_clients_are_sent_away_and_hold_up_no_one(site):
    with ExitStack() as stack:
        oldest = site.send("GET /?q=Quixley HTTP/1.1\r\nHo")
        sized = "Content-Type: application/json", "Content-Length: 100"
        for _ in range(limits.AT_WORK + 1):
            stack.enter_context(site.send(site.head("POST /api/v1/lesions", *sized) + "{"))
        for _ in range(worker.MOST_STRANGERS):
            stack.enter_context(site.connect()).sendall(b"\x16")
        assert refusal(oldest) == (408, "The request's headers came too slowly")
        assert site.ask("GET", "/api/v1/studies").ok


def test_the_description_is_valid_and_has_every_route(site):
    described = site.ask("GET", "/api/v1/openapi.json").json()
    validate(described)
    listed = {(m.upper(), path) for path, methods in described["paths"].items() for m in methods}
    served = routes(create_app(site.archive), lambda rule, name: f"{{{name}}}")
    assert listed | {("GET", "/api/v1/openapi.json")} == {
        (method, path) for _, method, path in served if path.startswith("/api/")
    }


def test_schemathesis_gets_no_server_error_and_each_refusal_in_the_one_form(site):
    """No peer is registered, so no request makes the server call anyone."""
    described = site.ask("GET", "/api/v1/openapi.json").json()
    # It would spend its requests on made-up tokens, which get no further than the check of access.
    del described["security"]
    operations = [
        one.ok() for one in schemathesis.openapi.from_dict(described).get_all_operations()
    ]
    faults = {}

    @settings(max_examples=WIDE or 4, phases=[Phase.generate], suppress_health_check=[*HealthCheck])
    @given(st.data())
    def fuzz(operation, data):
        case = data.draw(st.one_of(map(operation.as_strategy, schemathesis.GenerationMode)))
        if not data.draw(st.booleans()):
            names = case.path_parameters or ()
            case.path_parameters = {n: address_part(site.frames[0], case.path, n) for n in names}
        answer = case.call(site.url, site.http, timeout=PATIENCE, verify=site.http.verify)
        if (answer.status_code, case.method) == (204, "DELETE"):  # Perhaps of the token in use.
            site.http.headers.update(bearer(site.archive))
        try:
            assert answer.status_code < 500 or b"No worker is running" in answer.content
            assert answer.status_code != 401
            if answer.status_code >= 400:
                assert Problem.model_validate_json(answer.content).status == answer.status_code
            operation.validate_response(answer)
        except (AssertionError, ValueError, FailureGroup) as error:
            told = (
                f"{answer.request.url} {case.body!r:.200}\n{answer.content[:200]}\n{error!r:.600}"
            )
            faults.setdefault((operation.label, answer.status_code), f"{case.method} {told}")

    for operation in sorted(operations, key=lambda each: each.method.upper() == "DELETE"):
        fuzz(operation)
    assert len(operations) > 35
    assert not faults, "\n\n".join(faults.values())
