"""HTTP messages and what they carry. No I/O."""
