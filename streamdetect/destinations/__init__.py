"""Where incidents go, and the outbox that gets them there across outages and crashes.

Each shard has an `Outbox`, with a `DeliveryQueue` for each destination. The process has one `Dispatcher`, with a
`Worker` thread for each destination, which takes changes from those queues and gives them to its `Sender`.
"""

from streamdetect.destinations.dispatcher import Dispatcher
from streamdetect.destinations.outbox import Outbox
from streamdetect.destinations.sender import Notice, Receipt, RefusedError, Sender, SendError

__all__ = ["Dispatcher", "Notice", "Outbox", "Receipt", "RefusedError", "SendError", "Sender"]
