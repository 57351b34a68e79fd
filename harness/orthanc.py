"""A private Orthanc on loopback, as the PACS and as the peer to compare with."""

import json
import os
import subprocess
from contextlib import suppress

import requests

from harness.processes import free_port, is_listening, wait_until


class Orthanc:
    """Debian's build with its defaults. Other keywords are entries of its configuration."""

    ae_title = "ORTHANC"

    def __init__(self, folder, *, dicomweb=False, environment=(), **configuration):
        folder.mkdir(parents=True, exist_ok=True)
        self.dicom_port, self.http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        defaults = {
            "DicomAet": self.ae_title,
            "DicomPort": self.dicom_port,
            "HttpPort": self.http_port,
            "StorageDirectory": str(folder / "storage"),
            "IndexDirectory": str(folder / "storage"),
            "RemoteAccessAllowed": False,
            "DefaultEncoding": "Utf8",
            "DicomAlwaysAllowFind": True,
            "DicomAlwaysAllowGet": True,
            "DicomAlwaysAllowMove": True,
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"] if dicomweb else [],
        }
        (folder / "orthanc.json").write_text(json.dumps(defaults | configuration))
        self.log = folder / "orthanc.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["/usr/sbin/Orthanc", folder / "orthanc.json"],
                env=os.environ | dict(environment),
                stdout=log,
                stderr=log,
            )
        wait_until(self._up, "Orthanc is ready")

    def _up(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(requests.ConnectionError):
            return self.ask("GET", "/system") and is_listening(self.dicom_port)

    def ask(self, method, path, **options):
        answer = requests.request(method, f"{self.url}{path}", timeout=120, **options)
        assert answer.ok, answer.text
        return answer

    def put(self, data):
        """Store a Part 10 file's bytes."""
        return self.ask("POST", "/instances", data=data).json()

    def know(self, ae_title, port):
        """Register a node on this machine, under its AE title."""
        node = {"AET": ae_title, "Host": "127.0.0.1", "Port": port}
        self.ask("PUT", f"/modalities/{ae_title}", json=node)

    def close(self):
        self.process.kill()
        self.process.wait()
