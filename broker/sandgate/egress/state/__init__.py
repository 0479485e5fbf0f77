"""What the egress broker knows: tasks and their policies, the audit, the store and the control API.

state = State(database_url=..., api_key=..., control_address=("127.0.0.1", 8081), llm_routes=["openai"])
await state.start()  # raises StartError with a one-line cause
state.tasks.watch(recheck_open_connections)

# For each request, on the event loop:
if state.refusal:  # the store is lost or the audit buffer is full: answer 503 with this reason
    ...
task = state.tasks.by_credentials(task_id, token)  # or by_token, by_address
if task is None:  # it may have been issued by another replica a moment ago
    await state.refresh()
    task = state.tasks.by_credentials(task_id, token)
task.hosts.allows(host, port)
state.audit.record(task, "GET", host, port, "allow", "listed", 200, 0, 1024, 0.002)

await state.stop()  # after the last record: writes what is buffered
"""

from sandgate.egress.state.audit import Audit
from sandgate.egress.state.errors import StartError, StoreError
from sandgate.egress.state.service import State
from sandgate.egress.state.tasks import Task, TaskTable

__all__ = ["Audit", "StartError", "State", "StoreError", "Task", "TaskTable"]
