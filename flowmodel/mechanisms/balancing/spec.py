"""The ways to choose among the next hops that a routing policy allows."""

from flowmodel.notes import Note

IN_TURN, BY_ENTROPY, BY_FEEDBACK, BY_QUEUE, BY_FLOWLET = range(5)
"""
- ``IN_TURN`` keeps to the policy's shares, in round robin.
- ``BY_ENTROPY`` hashes a value that the sender changes with every packet.
- ``BY_FEEDBACK`` does so too, and the sender avoids the values that met congestion.
- ``BY_QUEUE`` takes a port with a short queue, for each packet.
- ``BY_FLOWLET`` does so only after a gap in the flow.
"""
OWN_QUEUES = Note(
    "own-queues",
    "An adaptive switch sees only its own queues, so it avoids a slow cable further on only when flow control holds "
    "it back. For switches that know the capacity of whole paths, 'routing: balanced' is the bound.",
    "routing",
    about="routing",
)
