"""What the engine relies on in every `Transport`.

A module `*_targets.py` in this directory has `TARGETS`, which maps a name to a class and a context manager that yields
an instance of it. Every target has:

    open_transport(timeout=...)     a Transport or an Outage
    build_message(number)
    list_received()                 the number of each message that arrived, with repeats

A test that injects a fault runs on the targets whose class has the method for it:

    stop(), start()                 refuse connections, and accept them again
    close_connections()             close the idle connections
    schedule_lost_response()        accept the next message, and disconnect without a response
    schedule_silence()              accept the next message, and never respond
    schedule_throttling(seconds)    turn the next message away, with a retry delay
    revoke_credentials()            the target also has `secret`
    use_invalid_certificate()       or host key

A target sets `is_repeat_harmless = True` if it may report a lost response as a temporary failure.
"""

import importlib
from datetime import timedelta
from pathlib import Path

import pytest

from daybook.channels.outcomes import Accepted, Deferred, Dropped, Outage, Unknown

TARGETS = {
    name: entry
    for path in sorted(Path(__file__).parent.glob("*_targets.py"))
    for name, entry in importlib.import_module(f"tests.conformance.{path.stem}").TARGETS.items()
}


def parametrize_targets(required_method="open_transport"):
    names = [name for name, (target_class, _) in TARGETS.items() if hasattr(target_class, required_method)]
    return pytest.mark.parametrize("target", names, indirect=True)


@pytest.fixture
def target(request):
    with TARGETS[request.param][1]() as instance:
        yield instance


def send_message(transport, message, next_message=None):
    if outcome := transport.prepare_message(message):
        assert not isinstance(outcome, Unknown | Accepted)
        return outcome
    transport.send_message(message, next_message)
    return transport.read_outcome()


def send_on_new_transport(target, number, **options):
    transport = target.open_transport(**options)
    if isinstance(transport, Outage):
        return transport
    try:
        return send_message(transport, target.build_message(number))
    finally:
        transport.close_connection()


def assert_in_doubt(target, outcome):
    is_repeat_harmless = getattr(target, "is_repeat_harmless", False)
    assert isinstance(outcome, (Unknown | Outage | Deferred) if is_repeat_harmless else Unknown), outcome


@parametrize_targets()
def test_messages_on_one_transport_arrive_once_each(target):
    transport, messages = target.open_transport(), [target.build_message(number) for number in (1, 2, 3)]
    outcomes = [send_message(transport, *messages[index : index + 2]) for index in range(3)]
    transport.close_connection()
    assert [type(outcome) for outcome in outcomes] == [Accepted] * 3
    assert all(outcome.reply.isprintable() for outcome in outcomes)
    assert sorted(target.list_received()) == [1, 2, 3]


@parametrize_targets()
def test_prepared_message_is_not_delivered(target):
    transport = target.open_transport()
    assert transport.prepare_message(target.build_message(1)) is None
    transport.close_connection()
    transport.close_connection()
    assert isinstance(send_on_new_transport(target, 2), Accepted)
    assert target.list_received() == [2]


@parametrize_targets()
def test_next_message_is_not_delivered_before_its_own_send(target):
    transport = target.open_transport()
    assert isinstance(send_message(transport, target.build_message(1), target.build_message(2)), Accepted)
    transport.close_connection()
    assert isinstance(send_on_new_transport(target, 3), Accepted)
    assert sorted(target.list_received()) == [1, 3]


@parametrize_targets("stop")
def test_stopped_server_is_an_outage_until_it_starts(target):
    target.stop()
    assert isinstance(send_on_new_transport(target, 1), Outage)
    target.start()
    assert isinstance(send_on_new_transport(target, 1), Accepted)
    assert target.list_received() == [1]


@parametrize_targets("close_connections")
@pytest.mark.parametrize("is_prepared", [False, True], ids=["idle", "during the commit"])
def test_connection_closed_before_the_send_leaves_no_doubt(target, is_prepared):
    transport, message = target.open_transport(), target.build_message(2)
    assert isinstance(send_message(transport, target.build_message(1)), Accepted)
    if is_prepared:
        assert transport.prepare_message(message) is None
        target.close_connections()
        transport.send_message(message)
        outcome = transport.read_outcome()
    else:
        target.close_connections()
        outcome = send_message(transport, message)
    transport.close_connection()
    if isinstance(outcome, Dropped):
        outcome = send_on_new_transport(target, 2)
    assert isinstance(outcome, Accepted)
    assert sorted(target.list_received()) == [1, 2]


@parametrize_targets("schedule_lost_response")
@pytest.mark.parametrize("earlier_numbers", [[], [1]], ids=["new connection", "reused connection"])
def test_lost_response_is_unknown_and_not_retried(target, earlier_numbers):
    transport = target.open_transport()
    for number in earlier_numbers:
        assert isinstance(send_message(transport, target.build_message(number)), Accepted)
    target.schedule_lost_response()
    assert_in_doubt(target, send_message(transport, target.build_message(2)))
    transport.close_connection()
    assert sorted(target.list_received()) == [*earlier_numbers, 2]


@parametrize_targets("schedule_silence")
def test_timeout_after_the_last_byte_is_unknown(target):
    target.schedule_silence()
    # On a busy machine, a short timeout can expire in the handshake, when nothing has been sent.
    for seconds in (0.15, 1, 5):
        outcome = send_on_new_transport(target, 1, timeout=timedelta(seconds=seconds))
        if target.list_received() or not isinstance(outcome, Outage):
            break
    assert_in_doubt(target, outcome)
    assert isinstance(send_on_new_transport(target, 2), Accepted)
    assert sorted(target.list_received()) == [1, 2]


@parametrize_targets("schedule_throttling")
def test_throttling_is_an_outage_with_the_requested_delay(target):
    target.schedule_throttling(30)
    outcome = send_on_new_transport(target, 1)
    assert isinstance(outcome, Outage) and outcome.throttled and outcome.retry_after == timedelta(seconds=30)
    assert target.list_received() == []


@parametrize_targets("revoke_credentials")
def test_rejected_credentials_are_an_outage_that_omits_them(target):
    target.revoke_credentials()
    outcome = send_on_new_transport(target, 1)
    assert isinstance(outcome, Outage) and target.secret not in outcome.reply
    assert target.list_received() == []


@parametrize_targets("use_invalid_certificate")
def test_unverified_server_gets_nothing(target):
    target.use_invalid_certificate()
    assert isinstance(send_on_new_transport(target, 1), Outage)
    assert target.list_received() == []
