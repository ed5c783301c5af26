"""What a run consists of."""

from dataclasses import dataclass

KUBELET, PODSTATUS, FIFO, TASKS, FLOOR = "kubelet", "podstatus", "fifo", "task-per-update", "floor"
PATCHING = "podstatus-patch"
OURS = (PODSTATUS, PATCHING)
WRITERS = (KUBELET, *OURS, FIFO, TASKS, FLOOR)
# No node, which gives the cost of the rig's own requests.
NOBODY = "nobody"
LIFE_WRITERS = (KUBELET, *OURS, FIFO, TASKS)
# The floor with a watch, and with each answer's status parsed: the least that it costs to know
# what is stored.
READING_FLOOR = "reading-floor"
ALL_WRITERS = (*WRITERS, READING_FLOOR)

# The writers that each scenario applies to.
SCENARIOS = {
    "idle": WRITERS,
    "small-burst": WRITERS,
    "cold-burst": WRITERS,
    "succession": (PODSTATUS, FIFO, TASKS),
    "repair": (KUBELET, PODSTATUS),
    "large-burst": WRITERS,
    "flap": (KUBELET, PODSTATUS, FIFO, TASKS),
    "failing": (PODSTATUS, FIFO, TASKS),
    "routine": (PODSTATUS, FIFO, TASKS),
    "deletion": (PODSTATUS, FIFO, TASKS),
}
# In these, the writers take turns. See costs.py.
LIFE_SCENARIOS = ("start", "slow-start", "job")
WRITE_WRITERS = (*OURS, FIFO, TASKS, FLOOR, READING_FLOOR)
ALL_SCENARIOS = (*SCENARIOS, "churn", *LIFE_SCENARIOS, "write")

# Each group has new pods and a new writer. A crowd comes last in its group: it leaves a backlog,
# and a history of writes that would make the next crowd easier to tell from the subjects.
SMALL_GROUP = ("idle", "small-burst", "succession", "repair", "cold-burst")
GROUPS = (SMALL_GROUP, ("large-burst", "flap"), ("failing",), ("routine",), ("deletion",))


@dataclass(frozen=True)
class Plan:
    round_trip_ms: float = 50
    per_second: int = 50
    burst: int = 100
    small_node: int = 110
    large_burst: int = 500
    crowd: int = 450
    small_burst_rounds: int = 4
    kubelet_small_burst_rounds: int = 2
    cold_burst_rounds: int = 5
    # Changes that are timed one by one, and how many of them come in a second.
    samples: int = 200
    samples_a_second: float = 10
    crowd_period_s: float = 2
    # How long a crowd has been changing when the first subject turns Ready.
    crowd_lead_s: float = 6
    # How long to wait after the last change, before settling for a lower bound.
    patience_s: float = 13
    kubelet_patience_s: float = 70
    # For how long the server's idle use is sampled. The longer is for whole lives, in which
    # it is a large share, and for the kubelet, which renews its lease every 10 s.
    idle_s: float = 2
    long_idle_s: float = 10
    # Writers take turns until each ratio is known to within this share of itself.
    margin: float = 0.1
    fewest_rounds: int = 6
    most_rounds: int = 20
    # Two bursts of this many must fit in the budget, which refills during the others' turns.
    writes_a_turn: int = 40
    lives_a_turn: int = 30
    lives_a_second: float = 8
    # For how long a Job's containers run, and how long a slow start's image takes to pull.
    job_s: int = 2
    pull_s: int = 5
    # Pods one after another: enough at once to use up the budget at two requests a life.
    lives_at_once: int = 70
    churn_lead_s: float = 5
    churn_s: float = 60

    @property
    def large_node(self) -> int:
        return self.crowd + self.samples


QUICK = Plan(
    small_node=30,
    large_burst=150,
    crowd=144,
    small_burst_rounds=2,
    cold_burst_rounds=1,
    samples=6,
    samples_a_second=4,
    crowd_lead_s=4,
    patience_s=5,
    kubelet_patience_s=30,
    idle_s=0.5,
    long_idle_s=1,
    fewest_rounds=2,
    most_rounds=2,
    writes_a_turn=10,
    lives_a_turn=4,
    lives_at_once=10,
    churn_lead_s=2,
    churn_s=4,
)


@dataclass(frozen=True)
class Transport:
    """How podstatus connects. None leaves its default."""

    max_in_flight: int | None = None
    nodelay: bool | None = None
    # A new process before each timed change, so that only the watch has a connection.
    cold: bool = False


TRANSPORTS = [
    Transport(max_in_flight, nodelay, cold)
    for cold in (False, True)
    for max_in_flight, nodelay in ((16, False), (32, False), (64, False), (128, False), (128, True))
]
TRANSPORT_SCENARIOS = ("idle", "small-burst")
