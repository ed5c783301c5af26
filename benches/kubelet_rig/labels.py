"""The words and units that the report and the plot share."""

from plan import FIFO, FLOOR, KUBELET, PATCHING, PODSTATUS, READING_FLOOR, TASKS, Plan
from results import Sample

WRITER_NAMES = {
    PODSTATUS: "podstatus",
    PATCHING: "podstatus, patch",
    KUBELET: "kubelet",
    FIFO: "FIFO, 10 workers",
    TASKS: "task per update",
    FLOOR: "bare applies (floor)",
    READING_FLOOR: "floor, reading answers",
}


def scenario_names(plan: Plan) -> dict[str, str]:
    one = f"A pod turns Ready while {plan.crowd}"
    return {
        "small-burst": f"{plan.small_node} pods flip Ready at once",
        "cold-burst": f"{plan.small_node} pods flip Ready at once, from an idle start",
        "large-burst": f"{plan.large_burst} pods flip Ready at once",
        "flap": f"{one} flap",
        "failing": f"{one} fail behind a webhook",
        "routine": f"{one} make routine changes",
        "deletion": f"{one} are being deleted",
        "idle": "One pod on an idle node",
        "repair": "Repair of an outside Ready=False",
        "succession": f"{plan.samples // 4} pods change twice in a row",
    }


def duration(sample: Sample) -> str:
    bound = "≥ " if sample.is_lower_bound else ""
    if sample.ms < 999.5:
        return f"{bound}{sample.ms:.0f} ms"
    return f"{bound}{sample.ms / 1000:.{2 if sample.ms < 9995 else 1}f} s"
