"""The `people`, `metadata`, `rename`, `remove` and `reindex` commands."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

import facespan
from facespan.cli import console, formats, options
from facespan.cli.console import ProgressReporter, format_count, print_message
from facespan.collection.records import RemovalCounts
from facespan.errors import UsageError
from facespan.records import Sighting

_PERSON_COLUMNS = "id", "name", "samples"
_SAMPLE_COLUMNS = "id", "file", "time", "cropped", "has_crop"


@click.command("people")
@click.argument("name", required=False)
@options.create_format_option()
@options.location_only
def list_people(settings: options.GallerySettings, name: str | None, output_format: str) -> None:
    """List the enrolled people, or the samples of the person NAME."""
    with settings.open_gallery() as gallery:
        records = gallery.people() if name is None else gallery.samples(name)
    columns = _PERSON_COLUMNS if name is None else _SAMPLE_COLUMNS
    formats.print_records(records, columns, output_format)
    if not records:
        print_message("No people are enrolled.")


@click.command("metadata")
@click.argument("name")
@click.option("--set", "text", metavar="JSON", help="Replace it with this object; {} clears it.")
@options.location_only
def access_metadata(settings: options.GallerySettings, name: str, text: str | None) -> None:
    """Print or replace the JSON metadata of the person NAME."""
    with settings.open_gallery() as gallery:
        if text is not None:
            try:
                metadata = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"--set must be a JSON object: {error}") from error
            gallery.set_metadata(name, metadata)
        formats.print_rows([gallery.get_metadata(name)], (), "jsonl")


@click.command("rename")
@click.argument("old")
@click.argument("new")
@options.create_flag_option("--merge", "If NEW exists, merge the two people.")
@options.create_flag_option("--undo-merge", "Separate OLD, who was merged into NEW, again.")
@options.location_only
def rename_person(
    settings: options.GallerySettings, old: str, new: str, merge: bool, undo_merge: bool
) -> None:
    """Change a person's name."""
    if merge and undo_merge:
        raise UsageError("expected at most one of --merge and --undo-merge")
    with settings.open_gallery() as gallery:
        if undo_merge:
            gallery.undo_merge(old, new)
        else:
            gallery.rename(old, new, merge=merge)
    print_message(f"Separated {old} from {new}." if undo_merge else f"Renamed {old} to {new}.")


@click.command("remove")
@click.argument("name")
@click.option("--sample", type=int, metavar="ID", help="Erase only this sample.")
@options.create_flag_option("--keep-faces", "Keep the indexed faces, as unknown faces.")
@options.yes
@options.location
@options.runtime_options
@click.option("--engine", hidden=True, expose_value=False)
def remove_person(
    settings: options.GallerySettings, name: str, sample: int | None, keep_faces: bool, yes: bool
) -> None:
    """Erase a person with their labels and indexed faces, or erase one of their samples."""
    with settings.open_gallery() as gallery, _report_discarded_adaptation(gallery):
        counts = gallery.count_removal(name, sample=sample, keep_faces=keep_faces)
        # Erasing the last sample erases the person, unless other faces are labeled as them.
        is_person = sample is None or (
            len(gallery.samples(name)) == 1
            and counts == gallery.count_removal(name, keep_faces=True)
        )
        subject = (
            f"{name} ({_describe_counts(counts)})" if is_person else f"sample {sample} of {name}"
        )
        if is_person and (days := gallery.find_attendance(people=name)):
            subject += f" and {format_count(len(days), 'day')} of attendance"
        _report_uncertain_matches(name, counts.uncertain)
        console.confirm_or_exit(f"Erase {subject}?", yes)
        with console.report_slow_erasure():
            gallery.remove(name, sample=sample, keep_faces=keep_faces)
        print_message(f"Erased {subject}.")


@click.command("reindex")
@click.option(
    "--engine",
    envvar="FACESPAN_ENGINE",
    metavar="ENGINE",
    type=options.PATH_STRING,
    required=True,
    help="The new engine.",
)
@options.location
@options.runtime_options
def reindex_gallery(settings: options.GallerySettings, engine: str) -> None:
    """Re-embed all samples with another engine, in one transaction."""
    with settings.open_gallery() as gallery, _report_discarded_adaptation(gallery):
        indexed_count = len(gallery.kept.files())
        with ProgressReporter("Reindexing") as reporter:
            sample_count = gallery.reindex(engine, progress=reporter)
        print_message(
            f"Re-embedded {format_count(sample_count, 'sample')} with {gallery.engine.name}."
        )
        if indexed_count and not gallery.kept.files():
            print_message(
                f"The indexed faces of {format_count(indexed_count, 'file')} depended on the"
                " previous engine and were erased. Labels apply again after facespan index."
            )


def _describe_counts(counts: RemovalCounts) -> str:
    parts = [format_count(counts.samples, "sample")]
    if counts.labels:
        parts.append(format_count(counts.labels, "label"))
    if counts.faces:
        faces = format_count(counts.faces, "indexed face")
        parts.append(f"{faces} in {format_count(counts.files, 'file')}")
    return ", ".join(parts)


def _report_uncertain_matches(name: str, sightings: Sequence[Sighting]) -> None:
    if sightings:
        print_message(
            f"Keeping {format_count(len(sightings), 'uncertain match', 'uncertain matches')} of"
            f" {name} as unknown; a face is erased only if it is labeled or matches confidently:",
            *(f"  face {row.face_id} in {row.file}" for row in sightings),
        )


@contextmanager
def _report_discarded_adaptation(gallery: "facespan.Gallery") -> Iterator[None]:
    previous_method = gallery.method
    yield
    if gallery.method != previous_method:
        print_message(
            f"The adapted scoring model ({previous_method}) was also deleted;"
            " run facespan adapt to fit a new one."
        )
