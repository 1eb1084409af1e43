"""Discovery of inputs: files, directories, arrays and URLs."""
