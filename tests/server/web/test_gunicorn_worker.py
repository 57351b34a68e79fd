"""What our worker relies on in gunicorn's, none of which gunicorn promises to keep."""

import inspect
import os
import socket
from concurrent.futures import Future
from unittest import mock

import pytest
from gunicorn.config import Config
from gunicorn.workers.gthread import TConn, ThreadWorker

from haustra_server.web.worker import Worker

ADDRESS = "127.0.0.1", 1


@pytest.fixture
def plain():
    """gunicorn's own worker, which is not started."""
    worker = ThreadWorker(0, os.getppid(), [], None, 30, Config(), mock.Mock())
    yield worker
    worker.tmp.close()


@pytest.fixture
def connection(plain):
    """gunicorn's side of a connection, and the client's socket."""
    ours, client = socket.socketpair()
    with ours, client:
        yield TConn(plain.cfg, ours, ADDRESS, ADDRESS), client


@pytest.mark.slow
def test_each_overridden_method_is_gunicorns_and_takes_the_same_arguments():
    overridden = {name: one for name, one in vars(Worker).items() if inspect.isfunction(one)}
    assert len(overridden) == 7
    for name, ours in overridden.items():
        theirs = getattr(ThreadWorker, name)
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]


def test_gunicorn_still_has_no_timeout_for_a_client():
    """If it gains one, that may take the place of our worker."""
    timeouts = {name for name in Config().settings if "timeout" in name}
    assert timeouts == {"timeout", "graceful_timeout", "dirty_timeout", "dirty_graceful_timeout"}


def test_a_new_connection_is_counted_and_goes_through_enqueue_req(plain):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
        mock.patch.object(plain, "enqueue_req") as enqueue_req,
    ):
        plain.accept(listener)
    [conn] = enqueue_req.call_args.args
    conn.close()
    assert plain.nr_conns == 1


@pytest.mark.parametrize(
    ("sent", "called"),
    [
        (b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", ["handle_request"]),
        (b"nonsense\r\n\r\n", ["handle_error"]),
        (b"GET / HTTP/1.1\r\nHo", []),
    ],
)
def test_handle_ends_with_false_and_leaves_the_socket_open(plain, connection, sent, called):
    conn, client = connection
    client.sendall(sent)
    conn.sock.shutdown(socket.SHUT_RD)  # As `notify` does to a late client.
    calls = mock.Mock(**{"handle_request.return_value": False})
    plain.handle_request, plain.handle_error = calls.handle_request, calls.handle_error
    assert plain.handle(conn) is False
    assert [name for name, *_ in calls.mock_calls] == called
    assert conn.sock.fileno() != -1


def test_finishing_a_connection_only_closes_it_and_counts_it_down(plain):
    conn, ended = mock.Mock(), Future()
    ended.set_result(False)
    before = vars(plain).copy()
    plain.finish_request(conn, ended)
    assert conn.mock_calls == [mock.call.close(graceful=True)]
    assert vars(plain) == before | {"nr_conns": -1}
