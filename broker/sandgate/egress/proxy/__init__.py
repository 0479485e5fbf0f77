"""The port that sandboxes talk to: connections, forwarding and tunnels."""
