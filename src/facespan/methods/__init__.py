"""Recognition methods as pure functions of arrays, with one sample per row."""
