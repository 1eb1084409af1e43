from facespan import Sighting


def create_row(timestamp, seconds=2.0, person_id=None, **fields):
    """Return the result of a live track."""
    status = "match" if person_id else "unknown"
    times = {"start": 10.0, "end": 10.0 + seconds, "timestamp": timestamp}
    return Sighting("door", status, person_id=person_id, **times, **fields)
