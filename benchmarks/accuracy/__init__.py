"""Error rates on public datasets and composed scenes."""
