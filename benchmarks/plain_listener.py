"""A C-STORE listener as pynetdicom is meant to be used, which stores through Haustra's intake.

It is set up for speed: PDUs as long as ours, no Nagle's algorithm, no logging handlers, and objects
in memory, since chunked receiving would write each twice. It checks no caller and keeps no limit.
"""

import socket
import sys
from contextlib import closing
from pathlib import Path

from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt
from pynetdicom import _config as config  # Documented and public, in spite of its name.

from haustra.jobs.job_queue import Priority
from haustra.settings import Settings
from haustra_dicom.encoding.part10 import file_start
from haustra_dicom.objects.receive import receive
from haustra_server.bootstrap import open_archive
from haustra_server.dimse.protocol.pdu_stream import MAX_PDU_BYTES


def on_open(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def on_store(event, archive):
    request = event.request
    announced = request.AffectedSOPClassUID, request.AffectedSOPInstanceUID
    with closing(archive.files.spool()) as spool:
        spool.write(file_start(*announced, event.context.transfer_syntax))
        spool.write(request.DataSet.getbuffer())
        receive(archive, spool, source="PACS", priority=Priority.LIVE, announced=announced)
    return 0x0000


def serve(data, port):
    config.LOG_HANDLER_LEVEL = "none"
    archive = open_archive(Settings(data=data))
    entity = AE("HAUSTRA")
    entity.maximum_pdu_size, entity.maximum_associations = MAX_PDU_BYTES, 32
    # pynetdicom copies every supported context for each association, so it gets only this one.
    entity.add_supported_context(uid.VLEndoscopicImageStorage, ALL_TRANSFER_SYNTAXES)
    handlers = [(evt.EVT_CONN_OPEN, on_open), (evt.EVT_C_STORE, on_store, [archive])]
    entity.start_server(("127.0.0.1", port), evt_handlers=handlers)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
