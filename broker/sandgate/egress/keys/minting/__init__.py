"""Short-lived tokens that the broker gets in exchange for a key, and renews."""
