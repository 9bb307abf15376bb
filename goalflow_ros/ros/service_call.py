"""A service call that is retried until its server has responded."""

from typing import Any

from rclpy.client import Client
from rclpy.task import Future

INITIAL_TIMEOUT_POLLS = 25
BACKOFF_FACTOR = 3  # a planner does not respond while it warms up, which can take minutes


class RetryingServiceCall:
    """Sends `request`, and resends it when it changes, when the server restarts, or on a timeout with backoff."""

    def __init__(self, client: Client, request: Any = None) -> None:
        self.request = request
        self._client = client
        self._sent_request: Any = None
        self._future: Future | None = None
        self._elapsed_polls, self._timeout_polls = 0, INITIAL_TIMEOUT_POLLS

    @property
    def response(self) -> Any:
        """The response to the current `request`, or None while there is none."""
        if self._future and self._future.done() and self._sent_request == self.request:
            return self._future.result()
        return None

    def send_request_if_due(self) -> None:
        """Send or resend the request if necessary. Call this periodically."""
        self._elapsed_polls += 1
        if not self._client.service_is_ready():
            self._sent_request = self._future = None
        elif self.request and self._sent_request != self.request:
            self._send_request(INITIAL_TIMEOUT_POLLS)
        elif self.request and not self.response and self._elapsed_polls > self._timeout_polls:
            self._send_request(BACKOFF_FACTOR * self._timeout_polls)

    def _send_request(self, timeout_polls: int) -> None:
        self._sent_request, self._future = self.request, self._client.call_async(self.request)
        self._elapsed_polls, self._timeout_polls = 0, timeout_polls
