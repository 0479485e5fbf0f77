"""What a caller may ask for. No I/O here."""
