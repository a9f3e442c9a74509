"""`status.json`: the whole judged plan, with nothing left out."""

from gpugate.model.status import Status
from gpugate.reports.text import to_json


def render(status: Status) -> bytes:
    return to_json(status)
