"""A worker's channels. Each has its own outbox, senders and back pressure, so none waits for another."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from daybook.core.content import Content
from daybook.core.destinations import get_destination
from daybook.engine.context import AppContext
from daybook.engine.delivery.adapters import ChannelAdapter, DestinationAdapter, RelayAdapter
from daybook.engine.delivery.breaker import Breaker
from daybook.engine.delivery.channel import MAX_BACKLOG_SECONDS, Channel
from daybook.engine.delivery.recorder import Recorder
from daybook.engine.delivery.results import Released
from daybook.engine.delivery.sender import Sender, SenderContext
from daybook.engine.delivery.tracker import DeliveryTask, DeliveryTracker
from daybook.ledger.claim_queries import RELAY, RELAYS, Capacity, Service, Slots, get_channel_limits

# A channel keeps its connections for this long after its last work.
_IDLE_SECONDS = 1.0
_CAPACITY_POLL_SECONDS = 0.1


class ChannelPool:
    """Render threads call `put_tasks` and `wait_for_capacity`. The other methods are for the main thread."""

    def __init__(self, context: AppContext, tracker: DeliveryTracker, recorder: Recorder, secret: str) -> None:
        def create_adapter(service: Service) -> ChannelAdapter:
            if service in RELAYS:
                return RelayAdapter(service, context.settings, context.connections, recorder, secret)
            return DestinationAdapter(get_destination(service), context.settings, context.connections)

        self.channels = {
            service: Channel(Breaker(recorder, service), limits, tracker, partial(create_adapter, service))
            for service, limits in get_channel_limits(context.settings).items()
        }
        self.sender_context = SenderContext(tracker, recorder, has_fallback=context.settings.fallback_relay is not None)
        self.due_services: Collection[Service] = {RELAY}
        self._tracker = tracker
        self._idle_deadlines = {RELAY: time.monotonic() + _IDLE_SECONDS}
        self._is_contended = False

    def put_tasks(self, tasks: Sequence[DeliveryTask], size_bytes: int) -> None:
        """A task whose outbox is full is released if waiting for it would delay another channel."""
        if len(self.channels) == 1:
            self.channels[RELAY].outbox.put_tasks(tasks, size_bytes)
            return
        tasks_by_service: defaultdict[Service, list[DeliveryTask]] = defaultdict(list)
        for task in tasks:
            tasks_by_service[task.delivery.service].append(task)
        for service, own_tasks in tasks_by_service.items():
            outbox = self.channels[service].outbox
            if self._is_contended and outbox.is_full:
                for task in own_tasks:
                    self._tracker.record_outcome(task, Released())
            else:
                content = None if service in RELAYS else own_tasks[0].claim.content
                outbox.put_tasks(own_tasks, _compute_size(content) if content else size_bytes)

    def wait_for_capacity(self) -> None:
        """Wait while an outbox is full, unless another channel could take the next render."""
        for channel in self.channels.values():
            while channel.outbox.is_full and not self._is_contended and not self.sender_context.closing.is_set():
                channel.outbox.wait_for_capacity(_CAPACITY_POLL_SECONDS)

    def find_idle_services(self) -> set[Service]:
        """Return the channels for which the worker has no work, so that it leaves their connections to its peers."""
        if len(self.channels) == 1:
            return set()
        now = time.monotonic()
        busy_services = {*self.due_services, *self._tracker.list_services()}
        self._idle_deadlines.update(dict.fromkeys(busy_services, now + _IDLE_SECONDS))
        self._is_contended = len(busy_services) > 1
        return {service for service in self.channels if self._idle_deadlines.get(service, 0) < now}

    def count_senders(self, query_slots: int) -> Slots:
        counts = {service: len(channel.senders) for service, channel in self.channels.items()}
        return Slots(counts.pop(RELAY), query_slots, counts)

    def list_senders(self) -> list[threading.Thread]:
        return [sender for channel in self.channels.values() for sender in channel.senders.values()]

    def remove_exited_senders(self) -> None:
        for channel in self.channels.values():
            channel.senders = {index: sender for index, sender in channel.senders.items() if sender.is_alive()}

    def apply_slots(self, slots: Slots) -> None:
        for service, channel in self.channels.items():
            channel.slot_count = slot_count = slots.get_connection_count(service)
            channel.outbox.set_sender_count(slot_count)
            for index in range(slot_count):
                # A sender that is exiting still has its connection.
                if index not in channel.senders and len(channel.senders) < slot_count:
                    channel.senders[index] = Sender(self.sender_context, channel, index)
                    channel.senders[index].start()

    def compute_capacities(self, query_slots: int, may_isolate: bool) -> dict[Service, Capacity]:
        return {name: channel.compute_capacity(query_slots, may_isolate) for name, channel in self.channels.items()}

    def compute_fill_capacities(self, query_slots: int, batch_size: int) -> dict[Service, Capacity]:
        """Return the capacities for a claim that only adds up to `batch_size` deliveries to a :tenant_ids batch."""
        capacities = self.compute_capacities(query_slots, may_isolate=False)
        for service, capacity in capacities.items():
            capacity.may_probe, capacity.batch_size = False, batch_size
            if not capacity.sibling_limit and len(capacities) > 1:
                capacity.batch_size = 0
            elif rate := self.channels[service].limits.rate_per_second:
                capacity.batch_size = min(batch_size, int(rate * MAX_BACKLOG_SECONDS))
        return capacities

    def stop_senders(self) -> None:
        self.sender_context.closing.set()
        self.due_services = ()
        self.apply_slots(Slots(0, 0))


def _compute_size(content: Content) -> int:
    parts = content.text, content.html, content.data or b""
    return sum(map(len, parts)) + sum(len(file.data) for file in (*content.images, *content.attachments))
