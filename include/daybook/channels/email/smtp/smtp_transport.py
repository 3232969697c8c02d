"""The `Transport` for SMTP, which pipelines the next envelope where the relay allows it."""

import re
from contextlib import suppress

from daybook.channels.email.composer import Message
from daybook.channels.email.smtp.replies import Reply, Stage, classify_reply
from daybook.channels.email.smtp.smtp_connection import ConnectionClosedError, ReplyError, SmtpConnection
from daybook.channels.outcomes import Accepted, Deferred, Dropped, Outage, Outcome, Refused, Unknown, sanitize_reply

_FINAL_WRITE_BYTES = 65536
_STEPS = ((Stage.MAIL, (250,)), (Stage.RCPT, (250, 251, 252)), (Stage.DATA, (354,)))
_LOGIN_EXPIRED = re.compile(
    r"^(?:530|535|454)\b|token.{0,20}expired|expired.{0,20}token|session expired", re.IGNORECASE
)

type _Envelope = tuple[bytes, bytes, bytes]


class SmtpTransport:
    def __init__(self, connection: SmtpConnection, message_limit: int | None) -> None:
        self.is_usable = True
        self._connection = connection
        self._remaining_messages = message_limit or float("inf")
        self._has_pipelining = connection.has_extn("pipelining")
        size = connection.esmtp_features.get("size", "")
        self._size_limit = int(size[:18]) if size.isdecimal() else 0
        self._has_responded = False
        self._pipelined_envelope: _Envelope | None = None
        self._prepared: Message | None = None
        self._is_in_flight = False
        self._early_outcome: Outcome | None = None

    def prepare_message(self, message: Message) -> Outcome | None:
        """Send MAIL, RCPT and DATA, and read their replies."""
        envelope = self._build_envelope(message)
        pipelined_envelope, self._pipelined_envelope = self._pipelined_envelope, None
        if not self.is_usable or self._prepared or pipelined_envelope not in (None, envelope):
            # SMTP can abort a DATA command only by closing the connection.
            self._discard_connection()
            return Dropped("The connection was closed before the message was sent.")
        if not isinstance(envelope, tuple):
            return envelope
        try:
            if not pipelined_envelope and self._connection.has_pending_data():
                # An unsolicited reply means that the relay is closing an idle connection. SES uses 451 for that.
                line = str(self._connection.read_reply())
                self._discard_connection()
                return Dropped(line) if self._has_responded else Outage(line)
            if self._has_pipelining and not pipelined_envelope:
                self._connection.write_bytes(b"".join(envelope))
            for index, (stage, expected_codes) in enumerate(_STEPS):
                if not self._has_pipelining:
                    self._connection.write_bytes(envelope[index])
                reply = self._connection.read_reply()
                if reply.code not in expected_codes:
                    if expiry := self._handle_login_expiry(stage, reply):
                        return expiry
                    outcome = self._classify_refusal(stage, reply)
                    self._reset_session(reply, len(_STEPS) - index - 1 if self._has_pipelining else 0)
                    return outcome
        except ReplyError as error:
            return self._handle_connection_loss(error)
        self._prepared = message
        return None

    def send_message(self, message: Message, next_message: Message | None = None) -> None:
        """With PIPELINING, the final write also carries the envelope of `next_message`."""
        prepared, self._prepared = self._prepared, None
        if not prepared or (prepared.sender, prepared.recipient) != (message.sender, message.recipient):
            self._discard_connection()
            raise ValueError("send_message requires the message that was passed to prepare_message.")
        self._is_in_flight = True
        self._remaining_messages -= 1
        data = _apply_dot_stuffing(message)
        bulk = max(0, len(data) - _FINAL_WRITE_BYTES)
        self._early_outcome = self._write_bulk(data[:bulk])
        if self._early_outcome:
            return
        if next_message and self._has_pipelining and self._remaining_messages > 0:
            envelope = self._build_envelope(next_message)
            self._pipelined_envelope = envelope if isinstance(envelope, tuple) else None
        try:
            self._connection.write_bytes(b"".join((data[bulk:], b".\r\n", *(self._pipelined_envelope or ()))))
        except ReplyError:
            # The end-of-data marker may have been sent, and a reply to it may be pending.
            self.is_usable = False

    def read_outcome(self) -> Outcome:
        self._is_in_flight = False
        if self._early_outcome:
            return self._early_outcome
        try:
            reply = self._connection.read_reply()
        except ReplyError as error:
            self._discard_connection()
            return Unknown(sanitize_reply(f"The message went out, and the relay {error}."))
        if expiry := self._handle_login_expiry(Stage.END, reply):
            return expiry
        outcome = classify_reply(Stage.END, reply)
        self._has_responded |= isinstance(outcome, Accepted | Refused | Deferred)
        if reply.code == 421 or isinstance(outcome, Unknown) or not self.is_usable:
            self._discard_connection()
        elif self._remaining_messages <= 0:
            self.close_connection()
        return outcome

    def close_connection(self) -> None:
        """Without an end-of-data marker, the relay discards a prepared message."""
        if self.is_usable and not (self._prepared or self._pipelined_envelope or self._is_in_flight):
            with suppress(ReplyError):
                self._connection.send_quit()
        self._discard_connection()

    def _build_envelope(self, message: Message) -> _Envelope | Refused | Outage:
        size = len(message.head) + len(message.body)
        if 0 < self._size_limit < size:
            return Refused(f"The message has {size:,} bytes, and the relay takes at most {self._size_limit:,}.")
        addresses = message.sender + message.recipient
        if not addresses.isprintable():
            return Refused("An address has a control character in it.")
        options = ""
        if not (addresses.isascii() and message.head.isascii()):
            if self._connection.has_extn("smtputf8"):
                options = " BODY=8BITMIME SMTPUTF8"
            elif message.recipient.isascii():
                return Outage("The sender or reply_to address is not ASCII, and the relay lacks SMTPUTF8.")
            else:
                return Refused("The address is not ASCII, and the relay lacks SMTPUTF8. Use an ASCII address.")
        mail, rcpt = f"MAIL FROM:<{message.sender}>{options}\r\n", f"RCPT TO:<{message.recipient}>\r\n"
        return mail.encode(), rcpt.encode(), b"DATA\r\n"

    def _write_bulk(self, bulk: memoryview) -> Outcome | None:
        """Write the data before the final write. An outcome means that the end-of-data marker was not sent."""
        try:
            try:
                self._connection.write_bytes(bulk)
            except ReplyError:
                if not self._connection.has_pending_data():
                    raise
            # A disconnect or reply during the ledger's commit must not put the delivery in `review`.
            if not self._connection.has_pending_data():
                return None
            reply = self._connection.read_reply()
        except ReplyError as error:
            return self._handle_connection_loss(error)
        self._discard_connection()
        return self._classify_refusal(Stage.DATA, reply)

    def _classify_refusal(self, stage: Stage, reply: Reply) -> Outcome:
        outcome = classify_reply(stage, reply)
        if not isinstance(outcome, Outage):
            self._has_responded = True
        elif reply.code == 421 and self._has_responded and not outcome.retry_after:
            return Dropped(outcome.reply)
        return outcome

    def _handle_login_expiry(self, stage: Stage, reply: Reply) -> Dropped | Outage | None:
        """A session can outlive its OAuth 2 token, and only a new connection can log in again."""
        if not (self._connection.has_expiring_login and reply.code >= 400 and _LOGIN_EXPIRED.search(str(reply))):
            return None
        self._discard_connection()
        # A quota can have the same codes, and a new login does not lift it.
        outcome = classify_reply(stage, reply)
        if isinstance(outcome, Outage) and outcome.throttled:
            return outcome
        return Dropped(str(reply)) if self._has_responded else Outage(str(reply))

    def _reset_session(self, refusal: Reply, unread_count: int) -> None:
        """Resynchronize after a refused envelope, or discard the connection."""
        with suppress(ReplyError):
            is_synchronized = refusal.code >= 400 and refusal.code != 421
            # After a 354 only an end-of-data marker can follow, which could deliver an empty message.
            pending_replies = (self._connection.read_reply() for _ in range(unread_count))
            if is_synchronized and all(reply.code not in (354, 421) for reply in pending_replies):
                self._connection.write_bytes(b"RSET\r\n")
                if self._connection.read_reply().code == 250:
                    return
        self._discard_connection()

    def _handle_connection_loss(self, error: ReplyError) -> Dropped | Outage:
        self._discard_connection()
        line = sanitize_reply(f"The relay {error} before the message went out.")
        return Dropped(line) if self._has_responded and isinstance(error, ConnectionClosedError) else Outage(line)

    def _discard_connection(self) -> None:
        self.is_usable = False
        self._connection.close()


def _apply_dot_stuffing(message: Message) -> memoryview:
    """Double each leading dot, and end with a line break, as the end-of-data marker requires (RFC 5321, 4.5.2)."""
    data = b"".join((b"\n", message.head, message.body)).replace(b"\n.", b"\n..")
    return memoryview(data if data.endswith(b"\r\n") else data + b"\r\n")[1:]
