"""Creates and removes sandbox pods for DeerFlow's Gateway. Kubernetes holds all of its state."""
