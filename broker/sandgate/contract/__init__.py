"""What the parts must agree on. A module that the sidecar uses imports only the standard library."""
