"""Probes to sightings: the one place that decides a name."""
