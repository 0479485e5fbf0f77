"""What verification and the scenarios share: a live release, canaries in it, and the table of promises."""
