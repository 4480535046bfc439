"""The dashboard in Chromium, and the feed under many clients."""

import json
import selectors
import socket
import threading
import time

import psutil
from websockets.client import ClientProtocol
from websockets.frames import Frame
from websockets.uri import parse_uri

from benchmarks.corpus import TextGenerator
from benchmarks.dashboard_diff import measure_long_diff
from benchmarks.dashboard_paint import measure_first_paint
from benchmarks.dashboard_session import measure_long_session
from benchmarks.dashboard_terminal import measure_key_echo
from benchmarks.measure import (
    compute_percentile,
    format_percentiles,
    open_temporary_oko,
    report_measurement,
)
from tests.support.stalled_feed_client import open_stalled_feed_client

CLIENT_COUNT = 100


def main():
    generator = TextGenerator(1)
    generator.refill_pool()
    measure_first_paint()
    measure_long_session(generator)
    measure_long_diff()
    measure_key_echo()
    measure_feed_fan_out()


class FeedListeners(threading.Thread):
    """Feed clients that timestamp each received chunk. Parsing happens later, and is not timed."""

    def __init__(self, url, client_count):
        super().__init__()
        self.is_listening = True
        self._selector, self._feed_clients = selectors.DefaultSelector(), []
        uri = parse_uri(url)
        for _ in range(client_count):
            connection, protocol, chunks = (
                socket.create_connection((uri.host, uri.port)),
                ClientProtocol(uri),
                [],
            )
            protocol.send_request(protocol.connect())
            connection.sendall(b"".join(protocol.data_to_send()))
            self._selector.register(connection, selectors.EVENT_READ, chunks)
            self._feed_clients.append((connection, protocol, chunks))

    def run(self):
        while self.is_listening:
            for key, _ in self._selector.select(0.1):
                data = key.fileobj.recv(1 << 18)
                key.data.append((time.perf_counter(), data))

    def iterate_arrivals(self):
        """Yields the title and the arrival time of each defect event, for each client."""
        for connection, protocol, chunks in self._feed_clients:
            connection.close()
            for received_at, data in chunks:
                protocol.receive_data(data)
                events = (
                    json.loads(frame.data) for frame in protocol.events_received() if isinstance(frame, Frame)
                )
                yield from ((event["title"], received_at) for event in events if event["type"] == "defect")


def measure_feed_fan_out(event_count=1000, rate=50):
    with open_temporary_oko() as oko:
        oko.start("a")
        service = psutil.Process(oko.call("service.status")["service"]["pid"])
        listeners = FeedListeners(oko.call("service.status")["feed"], CLIENT_COUNT - 1)
        listeners.start()
        with open_stalled_feed_client(oko, ("a", "styled"), ("a", "messages")) as stalled_client:
            for _ in range(8):  # fills its socket buffer immediately
                stalled_client.ask("feed.ping", {}, request_id="x" * 1_000_000)
            time.sleep(1)
            requested_at, memory, started_at = {}, [], time.perf_counter()
            for number in range(event_count):
                time.sleep(max(started_at + number / rate - time.perf_counter(), 0))
                requested_at[str(number)] = time.perf_counter()
                oko.call("defects.record", title=str(number), evidence="x" * 500)
                memory.append(service.memory_info().rss)
            time.sleep(0.5)
            was_dropped = stalled_client.is_dropped_within(1)
        listeners.is_listening = False
        listeners.join()
    delays_seconds = [
        received_at - requested_at[title] for title, received_at in listeners.iterate_arrivals()
    ]
    assert len(delays_seconds) == event_count * (CLIENT_COUNT - 1)
    job = f"From a request to its event at {CLIENT_COUNT - 1} feed clients, while another never reads"
    report_measurement(
        job,
        format_percentiles(delays_seconds),
        "p99 under 50 ms",
        compute_percentile(delays_seconds, 0.99) < 0.05,
    )
    start, first_half_peak, peak_memory = (
        size / 1e6 for size in (memory[0], max(memory[: event_count // 2]), max(memory))
    )
    measurement = f"{start:.0f} MB at first, {peak_memory:.0f} MB at most"
    report_measurement(
        "The service's memory meanwhile",
        measurement,
        "bounded",
        was_dropped and peak_memory - first_half_peak < 5,
    )


if __name__ == "__main__":
    main()
