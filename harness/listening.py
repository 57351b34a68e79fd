"""The listener in a thread of the test's own process, and the programs that it calls."""

import subprocess
from contextlib import contextmanager

from pydicom import dcmread
from pynetdicom import AE

from harness import dcmtk
from harness.processes import free_port, is_listening, wait_until
from haustra.pacs.peers import Peer, Right, save_peer
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.dimse.listener import Listener


@contextmanager
def listening(folder, **settings):
    """An empty archive whose listener runs. PACS is a peer with all rights."""
    places = {"data": folder / "data", "index_dir": folder / "index", "dicom_port": free_port()}
    archive = open_archive(Settings(**places, **settings))
    register(archive, "PACS")
    with Listener(archive):
        yield archive
    archive.database.engine.dispose()


def register(archive, ae_title, port=None, allow=Right, **more):
    save_peer(archive.database, Peer(ae_title, "127.0.0.1", port, frozenset(allow), **more))


def associate(port, *contexts, ae="TOWER", **options):
    """pynetdicom's own client, which shares none of the listener's data path."""
    client = AE(ae)
    client.acse_timeout = client.dimse_timeout = client.network_timeout = 240
    for sop_class, syntaxes in contexts:
        client.add_requested_context(sop_class, syntaxes)
    return client.associate("127.0.0.1", port, **options)


@contextmanager
def storescp(folder, *options):
    """DCMTK's receiver, which keeps each data set as it came. Yields its port."""
    folder.mkdir(exist_ok=True)
    port = free_port()
    command = [dcmtk.PROGRAMS / "storescp", "-q", "+B", "-od", folder, *options, str(port)]
    with subprocess.Popen(command, env={"TCP_NODELAY": "1"}) as process:
        try:
            wait_until(lambda: is_listening(port), "storescp is ready")
            yield port
        finally:
            process.kill()


def received(folder):
    """By SOP Instance UID."""
    return {each.SOPInstanceUID: each for each in map(dcmread, folder.iterdir())}
