"""Time and memory, beside other libraries and at growing sizes."""
