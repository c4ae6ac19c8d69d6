"""A local TCP proxy whose connections a test can cut or silently stall."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, host, port):
        self._target = (host, port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._stalled = set()
        self.refusing = False
        threading.Thread(target=self._accept, daemon=True).start()

    def retarget(self, host, port):
        """Put another server at the same address."""
        self._target = (host, port)
        self.cut()

    def cut(self):
        """Close every connection. New ones work, unless `refusing` is set."""
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            _hang_up(end)

    def stall(self):
        """Stop forwarding on every connection without closing it. New ones work."""
        self._stalled.update(self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _hang_up(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                # First, since a cut or a forwarding thread may close either end at once.
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, origin, destination):
        with suppress(OSError):
            while (data := origin.recv(1 << 16)) and origin not in self._stalled:
                destination.sendall(data)
        if origin not in self._stalled:
            _hang_up(origin)
            _hang_up(destination)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
