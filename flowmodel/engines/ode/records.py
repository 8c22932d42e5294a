"""The engine's state, as arrays of records. Sizes are wire bytes, and rates wire bytes per second.

A record array is one argument to a kernel however many fields it has, which keeps the calls cheap. What the
integrator reads at every stage (``SLOT`` and ``GATE``) is kept apart from what is read once a step.
"""

from flowmodel.arrays import record

SNAPSHOTS = 32
"""The slices in which a long queue remembers its order."""
GOLDEN = 0.6180339887498949
"""Steps of this length, modulo 1, spread numbers evenly."""
EMPTY_BYTES = 16.0
"""Bytes. A backlog that drains exponentially counts as gone below this."""
UNUSED = 1e-4
"""A hop that has less than this part of its row is not waited for."""

WAITING, SENDING, CLOSING, STRANDED, FINISHED = range(5)
"""A row's states. While closing, its last byte is on the way; if that finds bytes missing, it is stranded."""
FED, SOURCE, LATE = range(3)
"""A hop gets its bytes from the hops before it, from the sender, or from a hop that is swept after it."""
LAST_BYTE, NOTIFICATION = range(2)
"""What a probe stands for."""
ARRIVED, GONE = -1, -2
"""The hop of a probe that has no more queues to cross, and of one that can be forgotten."""
LOSS, TIMEOUT = 1, 2
NOBODY, RECEIVER, SWITCH_ITSELF = range(3)
"""Who turns a queue's marks into notifications."""


ROW = record(
    state="i4",
    stream="i4",  # in the lockstep
    task="i4",
    connection="i4",
    receiver="i4",
    choice="i4",  # how it picks among next hops; IN_TURN if it has no choice
    tc="i4",  # -1 inside a server, where no control acts
    first="i4",  # its data hops run from first to stop, and leave the sender up to first_stop
    first_stop="i4",
    stop="i4",
    ack_first="i4",  # likewise for the way back
    ack_first_stop="i4",
    ack_stop="i4",
    inlet="i4",  # its first and last junctions
    outlet="i4",
    ends="i4",  # the hops that reach the receiver
    ended="i4",  # how many of those the last byte has crossed
    alarm="i4",  # a LOSS or TIMEOUT that its congestion control has yet to answer
    listed="?",  # whether it is on the roster
    resting="?",  # whether it has finished a message, and has another to send
    reused="?",  # whether its connection carries several messages, so that its control goes on between them
    ack_waits="?",  # whether its ACKs queue with data
    notice_waits="?",  # whether its notifications do
    left="f8",  # still to send of its message
    weight="f8",  # its turns at its sender's port
    cap="f8",  # the rate that the hosts' limits allow
    stretch="f8",  # the bytes sent per byte of its message, over lossy cables
    limit="f8",  # the rate that its congestion control allows
    allowance="f8",  # the bytes that its window allows until the tick ends
    rate="f8",  # what its sender offers while not paused
    last_rate="f8",
    passed="f8",  # the part of that which pauses and other classes let through in the last step
    emptied="f8",  # when its last byte left the sender, if in the last step; else negative
    slack="f8",  # how far its end may be moved to share a step with another event
    leeway="f8",  # how far its start may, either way
    hold="f8",  # how long it waits after its start, to reach a queue as long after nearer rows as packets would
    opens="f8",  # when that wait ends, or 0 if it is not waiting
    queued="f8",
    goodput="f8",  # the rate of delivery in the last step
    sent="f8",
    delivered="f8",
    dropped="f8",
    owed="f8",  # the whole packets dropped that are not yet back in `left`
    phase="f8",  # the part of a packet that counts as dropped from the start, so that rounding is fair
    lost_at="f8",  # the bytes that got through before the last loss
    packet="f8",
    ack_ratio="f8",  # ACK bytes per byte delivered
    line="f8",  # the most that its sender's ports can carry for it
    latency="f8",  # from its last byte leaving to its end, with no queues
    round_trip="f8",
    shift="f8",  # how far its start was moved; given back at its end
    last_arrival="f8",
    message="f8",  # the bytes of its message
    began="f8",  # when that began, until its queues have been told; else negative
)

HOP = record(
    row="i4",
    queue="i4",
    kind="i4",
    group="i4",  # the first of the row's hops that leave the same node; it stands for their junction
    home="i4",  # the junction whose feeders its backlog is charged to: its own, or that of its ingress
    voq="i4",
    next_start="i4",
    next_stop="i4",
    feeders="i4",  # the hops that enter the junction
    joined="i4",  # how many of those the last byte has crossed
    latest="f8",  # and when it last did
    share="f8",  # of the row
    firm="f8",  # the part of that which does not depend on the queues
    ahead="f8",  # the service that its virtual output queue must get to pass all its backlog
    load="f8",  # the share, less the headers and ACKs that a link inside a server does not carry
    split="f8",  # of what leaves its junction
    charge="f8",  # of what enters the next one
    behind="f8",  # how much longer a packet takes to get here than one from the link's nearest sender
    echo="f8",  # from the sender to this hop's switch and straight back
)

ACCOUNT = record(
    hop="u4",
    row="u4",
    backlog="f8",
    departed="f8",  # since the start
    came="f8",  # in the last step
    moved="f8",
    lost="f8",
    inflow="f8",  # the rate at which they came
    paused="f8",  # seconds
    blame="f8",  # the part of its feeders' pauses that its backlog caused, in seconds
)
"""A data hop's accounts."""

SLOT = record(
    queue="u4",
    kind="u4",
    source="u4",  # junctions
    sink="u4",
    home="u4",
    split="f8",
    charge="f8",
    given="f8",  # the inflow of a SOURCE or LATE hop
    turns="f8",  # of a SOURCE hop at its port
    most="f8",  # the rate that would use up what a SOURCE hop may send in this step
    weight="f8",  # its part of the head of a long queue
)
"""A data hop of a live row. Slots are sorted by queue, and are the order of the ODE's state."""

GATE = record(
    head="u4",
    shared="?",  # whether another class is busy on its link
    ordered="?",  # whether it is long enough to be served from its head in this step
    lossy="?",
    plain="?",  # whether all its slots are FED
    level="f8",  # its far end pauses it half of the time when holding level + alpha * free pool
    alpha="f4",
    reserve="f4",
    band="f8",  # the bytes between never and always paused
    loop="f4",  # if its single pauses are followed, the seconds that one takes to act; else 0
    gap="f4",  # half of the way from XON to XOFF
    empty="f8",  # it resumes at this whatever the threshold: its reserve, or its last packet
    pooled="f8",  # what it holds beyond this is in its headroom, and takes nothing from the pool
    idle="f8",  # the part of the time for which uneven spraying leaves it idle
    room="f8",  # the capacity that ACKs leave
    held="f8",  # by its far end, of what came over it
    open="f8",  # the part of the time for which it is not paused
    offered="f8",
    service="f8",  # what it could send
    passed="f8",  # the part of what is offered that it does send
)
"""What sets a queue's rate at one instant."""

QUEUE = record(
    first="u4",  # its slots, if it is busy
    stop="u4",
    at_sender="?",
    grants="?",  # whether it stands for the virtual output queues of a port
    notifier="u1",
    marks_roots_only="?",
    marked_part="f4",
    width="f4",  # the links that it stands for
    speed="f8",  # of one of them
    capacity="f8",
    backlog="f8",
    old_backlog="f8",
    busiest="f8",  # the most of its link that it, the classes before it and ACKs took in any step
    served="f8",  # the bytes that it could have sent since the start
    old_served="f8",
    departed="f8",
    kmin="f8",
    chance="f8",  # of a mark
    marking="f8",  # its mean over the last step
    peak="f8",
    area="f8",  # the integral of backlog over time
    paused="f8",
    marks="f8",
    drops="f8",
    kmax="f8",
    pmax="f8",
    packet="f8",
    limit="f8",  # it drops above this, or above limit_alpha * free pool
    limit_alpha="f8",
    weight="f8",
    priority="i8",  # among the classes of its link; the highest goes first
    link="i4",
    tc="i4",
    tail="i4",
)
"""One lane of one class on one link. Queues are numbered so that each comes after those that feed it, if possible."""

TALLY = record(
    n_open="i4",  # the messages that have begun and have yet to arrive
    opened="f8",  # when the first began, since there last was none
    needed="f8",  # the seconds that the link needs for those that have arrived since
)
"""The busy period of one queue, or of all the classes of one link."""

ACK_HOP = record(link="u4", share="f4")
"""A hop on the way back. Its link is numbered among those that have a queue."""

SWITCH = record(pool="f8", used="f8")

PROBE = record(
    kind="i4",
    row="i4",
    hop="i4",
    queue="i4",  # that of its hop, once it has joined
    time="f8",  # when it reached its hop; once ARRIVED, when the sender learns of it
    target="f8",  # it leaves when its queue has served this much; negative until it has joined, 0 to skip
)
"""A single packet that is followed through the queues, first in first out."""
