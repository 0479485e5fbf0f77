"""Tasks and audit records."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def required(kind: sa.types.TypeEngine[object] | type, *names: str) -> list[sa.Column[object]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    clocks = op.create_table(
        "clocks",
        *required(sa.Text, "name"),
        *required(sa.BigInteger, "value"),
        sa.PrimaryKeyConstraint("name"),
    )
    op.bulk_insert(clocks, [{"name": "tasks", "value": 0}, {"name": "audit", "value": 0}])

    op.create_table(
        "tasks",
        *required(sa.Text, "task_id", "instance", "nonce"),
        *required(sa.BigInteger, "revision", "tokens_used"),
        *required(sa.Double, "created_at", "expires_at", "address_expires_at"),
        *required(sa.LargeBinary, "token_hash", "first_token_hash"),
        sa.Column("client_address", sa.Text),
        *required(sa.Text, "policy"),
        sa.PrimaryKeyConstraint("task_id"),
    )
    for column in ("revision", "expires_at", "client_address"):
        op.create_index(f"ix_tasks_{column}", "tasks", [column])

    row_id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "audit_chunks",
        sa.Column("position", row_id, autoincrement=False, primary_key=True),
        *required(sa.Text, "task_id", "view"),
        *required(sa.Double, "written_at"),
        *required(sa.LargeBinary, "lines"),
    )
    op.create_index("ix_audit_chunks_task", "audit_chunks", ["task_id", "view", "position"])
    op.create_index("ix_audit_chunks_written_at", "audit_chunks", ["written_at"])

    op.create_table(
        "audit_writers",
        *required(sa.Text, "writer_id"),
        *required(sa.BigInteger, "flush"),
        *required(sa.Double, "written_at"),
        sa.PrimaryKeyConstraint("writer_id"),
    )
