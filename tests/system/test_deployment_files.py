"""The files in docker/ and systemd/. No container is built: their commands run natively."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, closing

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from harness import ROOT
from harness.deployment import HAUSTRA, Deployment
from harness.objects import image
from harness.processes import is_running, wait_until
from harness.services import PostgreSQL, Redis
from haustra.errors import InvalidInputError
from haustra.settings import Settings
from haustra_server.web.tls import check_transport

DOCKERFILE = ROOT / "docker" / "Dockerfile"
SECRETS = {"POSTGRES_PASSWORD": "first-secret", "REDIS_PASSWORD": "second-secret"}


def compose(*files, secrets=SECRETS):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    options = [f"--file={ROOT / 'docker' / name}" for name in ("compose.yaml", *files)]
    command = ["docker-compose", *options, "--env-file=/dev/null", "config", "--format=json"]
    environment = {"PATH": os.environ["PATH"], **secrets}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def services(*files):
    done = compose(*files)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def test_the_dockerfile_passes_its_linter_and_drops_root():
    subprocess.run([HAUSTRA.with_name("hadolint"), DOCKERFILE], check=True)
    assert re.findall(r"^USER (.*)", DOCKERFILE.read_text(), re.MULTILINE) == ["10001:10001"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = compose(secrets=SECRETS | {missing: ""})
    assert done.returncode
    assert missing in done.stderr


def test_only_the_server_is_published_and_only_on_loopback():
    found = services("compose.cuda.yaml")
    published = {(n, p["host_ip"]) for n, one in found.items() for p in one.get("ports", ())}
    assert published == {("server", "127.0.0.1")}
    assert all("healthcheck" in service for service in found.values())
    assert found["worker"]["build"]["args"]["TORCH"].startswith("cu")


def check_container(monkeypatch, **environment):
    """Check the transport as `haustra serve` would in the image, with these variables added."""
    baked = dict(re.findall(r"(HAUSTRA_\w+)=(\S+)", DOCKERFILE.read_text()))
    for name, value in (baked | environment).items():
        monkeypatch.setenv(name, value)
    check_transport(Settings())


def test_the_image_alone_refuses_plain_http(monkeypatch):
    with pytest.raises(InvalidInputError, match="unencrypted"):
        check_container(monkeypatch)


def test_compose_serves_plain_http_only_on_loopback(monkeypatch):
    check_container(monkeypatch, **services()["server"]["environment"])

    opened = compose(secrets=SECRETS | {"HTTP_ADDRESS": "0.0.0.0"})
    environment = json.loads(opened.stdout)["services"]["server"]["environment"]
    with pytest.raises(InvalidInputError, match="unencrypted"):
        check_container(monkeypatch, **environment)
    check_container(monkeypatch, **environment, HAUSTRA_BEHIND_TLS_PROXY="true")


def test_the_systemd_unit_is_valid(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    unit = (ROOT / "systemd" / "haustra@.service").read_text()
    assert set(re.findall(r"HAUSTRA_(\w+)=", unit)) <= set(map(str.upper, Settings.model_fields))
    (copy := tmp_path / "haustra@serve.service").write_text(
        unit.replace("/opt/haustra/bin/haustra", str(HAUSTRA))
    )
    done = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert done.returncode == 0
    assert "haustra" not in done.stderr


def passes(service, *options, **environment):
    kind, program, *arguments = service["healthcheck"]["test"]
    assert kind == "CMD"
    path = f"{HAUSTRA.parent}:{os.environ['PATH']}"
    environment = os.environ | service["environment"] | environment | {"PATH": path}
    command = [program, *map(str, options), *arguments]
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


@pytest.fixture
def composed(tmp_path):
    """The services and a deployment with their settings. Only addresses and folders differ."""
    found = services()
    with ExitStack() as stack:
        ports = {}
        for name, kind in ("postgres", PostgreSQL), ("redis", Redis):
            service = stack.enter_context(closing(kind(*found[name]["command"][1:])))
            ports[name] = service.port
            assert passes(found[name], "-p", service.port)
            if kind is PostgreSQL:
                service.new_database(found[name]["environment"]["POSTGRES_USER"])
        assert not passes(found["redis"], "-p", ports["redis"], REDISCLI_AUTH="wrong")

        assert found["server"]["environment"] == found["worker"]["environment"]
        variables = dict(re.findall(r"(HAUSTRA_\w+)=(\S+)", DOCKERFILE.read_text()))
        settings = {
            name.removeprefix("HAUSTRA_").lower(): re.sub(
                r"@(\w+):\d+", lambda host: f"@127.0.0.1:{ports[host[1]]}", value
            ).replace("0.0.0.0", "127.0.0.1")
            for name, value in (variables | found["server"]["environment"]).items()
        }
        assert set(settings) <= set(Settings.model_fields)
        settings |= {"data": tmp_path / "data", "http_processes": 2}
        yield found, stack.enter_context(Deployment(tmp_path, **settings))


@pytest.mark.slow
def test_the_compose_files_commands_run_a_cluster_and_stop_it_cleanly(composed):
    found, deployment = composed
    server, worker = found["server"], found["worker"]
    assert not passes(server, **deployment.environment)
    commands = [deployment.spawn(*service["command"]) for service in (server, worker)]
    wait_until(lambda: "Viewer and API" in deployment.log, "the server has started")
    assert passes(server, **deployment.environment)

    deployment.add_peer("TOWER", "store")
    frames = [image(0, exam, PatientName="Private^Person") for exam in "ab"]
    deployment.store(*frames)
    deployment.settle()
    [result] = deployment.similar(frames[0], scope="all")
    assert result["sop_instance_uid"] == frames[1].SOPInstanceUID
    wait_until(lambda: passes(worker, **deployment.environment), "the worker is healthy")
    assert "FAULT" not in deployment.run("doctor").stdout

    # New connections reach either web process, and one's metrics hold the other's requests.
    for _ in range(20):
        assert requests.get(f"{deployment.url}/login", timeout=120).ok
    scraped = deployment.http.get(f"{deployment.url}/metrics", timeout=120).text
    samples = [s for family in text_string_to_metric_families(scraped) for s in family.samples]
    counts = [s for s in samples if s.name == "haustra_http_request_seconds_count"]
    assert [s.value for s in counts if s.labels["view"].startswith("sessions.")] == [20]

    parts = [p for c in commands for p in psutil.Process(c.pid).children(recursive=True)]
    assert deployment.stop() == [0, 0]
    wait_until(lambda: not any(map(is_running, parts)), "no part is left")
    assert not passes(worker, **deployment.environment)
    lines = [json.loads(line) for line in deployment.log.splitlines()]
    assert {line["level"] for line in lines} - {"WARNING"} == {"INFO"}
    assert "Private" not in deployment.log
