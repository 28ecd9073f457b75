"""Servers for tests, each on a free loopback port of its own."""

import signal
import threading
import time
from contextlib import contextmanager

import httpx

from mien.server.app import Server
from mien.server.config import ServerSettings


@contextmanager
def run_test_server(analyzer, **settings):
    """Yield a client. `url` is the server's address, and `directory` holds its files."""
    server = Server(analyzer, ServerSettings(port=0, **settings))
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    try:
        with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
            client.url, client.directory = server.url, server.jobs.directory
            yield client
    finally:
        server.should_exit = True
        thread.join()


# The `command` fixture replaces `signal.signal`.
_set_signal_handler = signal.signal


def restore_sighup():
    """A child would inherit an ignored SIGHUP if the tests run under `nohup`."""
    _set_signal_handler(signal.SIGHUP, signal.SIG_DFL)


def wait_until(condition):
    """Poll `condition` and return its first truthy value."""
    deadline_s = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.02)
    return value


def wait_for_job(client, job_id):
    def get_finished_job():
        job_status = client.get(f"/api/jobs/{job_id}").json()
        return job_status["state"] in ("done", "failed") and job_status

    return wait_until(get_finished_job)


class BlockingAnalyzer:
    """An analyzer that blocks at 20% of a clip and keeps reporting progress until canceled."""

    def __init__(self, analyzer):
        self._analyzer = analyzer
        self.blocked_event, self.exited_event = threading.Event(), threading.Event()

    def __getattr__(self, name):
        return getattr(self._analyzer, name)

    def analyze_sources(self, sources, settings, progress):
        def report_and_block(task, completed, total, note=""):
            progress(task, completed, total, note)
            while 0.2 < completed / total < 1:
                self.blocked_event.set()
                time.sleep(0.01)
                progress(task, completed, total, note)

        try:
            yield from self._analyzer.analyze_sources(sources, settings, report_and_block)
        finally:
            self.exited_event.set()
