"""Sends the due deliveries. One worker is one process:

worker.py       the main thread, which claims reports and renews the lease
render_pool.py  threads that fetch and render them, divided between report types by fairness.py
channel_pool.py the channels: the relay, the fallback relay and each destination
outbox.py       a channel's queue of rendered messages
sender.py       one thread for each connection of a channel
recorder.py     one thread that commits the results of all others
"""

from daybook.engine.delivery.stats import DeliveryStats
from daybook.engine.delivery.worker import deliver_reports

__all__ = ["DeliveryStats", "deliver_reports"]
