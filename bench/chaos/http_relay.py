"""The HTTP relay of a chaos run."""

from typing import Any

from tests.mail_api.server import TestApi

_SEARCHED_MESSAGE_COUNT = 50_000


class HttpRelay(TestApi):  # type: ignore[misc]
    """Mailgun's API. It answers the sweep's lookups from the recent messages only, so that each takes constant time."""

    def __init__(self) -> None:
        super().__init__("mailgun")

    def handle_request(self, request: Any) -> Any:
        if request.method != "GET":
            return super().handle_request(request)
        token = request.query["message-id"].partition("@")[0]
        messages = [message for message in self.received[-_SEARCHED_MESSAGE_COUNT:] if message.token == token]
        return None, self.provider.search_messages(request, messages)
