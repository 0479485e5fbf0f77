"""What a route does in any protocol: it adds a key to the request, and masks it in the reply."""
