"""What the egress broker knows: tasks and their policies, their caps, the audit and the store."""

from sandgate.egress.state.audit import Audit
from sandgate.egress.state.errors import StartError, StoreError
from sandgate.egress.state.service import State
from sandgate.egress.state.tasks import Task, TaskTable

__all__ = ["Audit", "StartError", "State", "StoreError", "Task", "TaskTable"]
