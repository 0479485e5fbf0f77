"""What the egress broker knows: tasks, their policies and caps, stored keys, the audit and the store."""

from sandgate.egress.state.audit import Audit
from sandgate.egress.state.errors import StartError, StoreError
from sandgate.egress.state.service import State
from sandgate.egress.state.tasks import Task, TaskTable
from sandgate.egress.state.vault import Vault

__all__ = ["Audit", "StartError", "State", "StoreError", "Task", "TaskTable", "Vault"]
