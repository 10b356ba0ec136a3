"""One request to the agent's records socket."""

from __future__ import annotations

import http.client
import json
import os
import socket
from typing import Any

SOCKET_VARIABLE = "WARPWATCH_RECORDS_SOCKET"
SOCKETS = ("/run/warpwatch-records/records.sock", "/run/warpwatch/records.sock")
TIMEOUT_SECONDS = 2.0


class _Connection(http.client.HTTPConnection):
    def connect(self) -> None:
        found = (path for path in SOCKETS if os.path.exists(path))
        path = os.environ.get(SOCKET_VARIABLE) or next(found, SOCKETS[0])
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT_SECONDS)
        try:
            self.sock.connect(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), path) from None

    def send(self, data: Any) -> None:
        if self.sock is None:
            self.connect()
        # A program that has restored SIGPIPE would die of an agent that hangs up.
        self.sock.sendall(data, socket.MSG_NOSIGNAL)


def post(lines: list[bytes]) -> tuple[int, dict[str, Any]]:
    """Returns the status and the receipt."""
    connection = _Connection("localhost")
    try:
        connection.request("POST", "/v1/records", b"\n".join(lines))
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()
