"""Database backends behind one protocol."""
