"""A TCP proxy on loopback that cuts, stalls and delays the connections to one host."""

import queue
import socket
import threading
import time
from contextlib import suppress


class LinkProxy:
    def __init__(self, target_port):
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.round_trip_seconds = 0.0
        self.byte_count = 0  # in both directions
        self.connection_count = 0
        self._is_cut = False
        self._sockets = []
        self._request_gate, self._reply_gate = threading.Event(), threading.Event()
        self.restore()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def cut(self):
        """Closes every connection, drops the stalled bytes, and refuses new connections until `restore`."""
        self._is_cut = True
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def stall(self, *, requests=True, replies=True):
        for gate, should_stall in ((self._request_gate, requests), (self._reply_gate, replies)):
            if should_stall:
                gate.clear()

    def restore(self):
        self._is_cut = False
        self._request_gate.set()
        self._reply_gate.set()

    def close(self):
        self.cut()
        self.restore()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self._is_cut:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._sockets += client, server
                self.connection_count += 1
                for route in ((client, server, self._request_gate), (server, client, self._reply_gate)):
                    route[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._read_chunks, args=route, daemon=True).start()

    def _read_chunks(self, source, destination, gate):
        chunks = queue.SimpleQueue()
        threading.Thread(target=self._write_chunks, args=(chunks, destination, gate), daemon=True).start()
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.byte_count += len(data)
                chunks.put((time.monotonic() + self.round_trip_seconds / 2, data))
        chunks.put(None)

    def _write_chunks(self, chunks, destination, gate):
        with destination, suppress(OSError):
            for due_at, data in iter(chunks.get, None):
                time.sleep(max(due_at - time.monotonic(), 0))
                gate.wait()
                destination.sendall(data)
            destination.shutdown(socket.SHUT_RDWR)
