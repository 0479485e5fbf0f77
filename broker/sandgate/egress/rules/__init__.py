"""Pure decisions: no socket, no store and no clock."""
