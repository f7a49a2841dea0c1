"""The container's health check, which exits with status 1 unless `/health` responds with status 200."""

import http.client
import os
import sys

TIMEOUT_S = 5.0


def is_server_healthy(port: int) -> bool:
    """Return True if the server on the loopback `port` reports no failure."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == http.HTTPStatus.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


if __name__ == "__main__":
    sys.exit(0 if is_server_healthy(int(os.environ["STILLWATCH_PORT"])) else 1)
