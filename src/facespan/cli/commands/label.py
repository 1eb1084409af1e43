"""The `label` command."""

from contextlib import suppress
from pathlib import Path

import click

from facespan.cli import options
from facespan.cli.console import format_count, print_message
from facespan.errors import UsageError


@click.command("label", short_help="Name, reject or ignore indexed faces.")
@click.argument("face_ids", metavar="[FACE_ID]...", type=int, nargs=-1)
@click.option("--cluster", type=int, metavar="ID", help="Label the faces of this cluster.")
@options.create_path_option("--file", "PATH", "Label a --box in this file.")
@click.option("--box", metavar="X,Y,W,H", help="A face in pixels, also if it was not detected.")
@click.option("--page", type=click.IntRange(1), metavar="N", help="The page that has the box.")
@click.option("--time", type=float, metavar="SECONDS", help="The video frame that has the box.")
@click.option("--name", metavar="NAME", help="The faces show this person.")
@click.option("--not", "reject", metavar="NAME", help="The faces do not show this person.")
@options.create_flag_option("--ignore", "Exclude the faces from searches and clusters.")
@options.create_flag_option("--clear", "Remove the labels of the faces, or restore ignored faces.")
@click.option(
    "--without",
    type=int,
    multiple=True,
    metavar="FACE_ID",
    help="Exclude this face of the cluster. With --name, it is not that person. Repeatable.",
)
@options.gallery_options
def label_faces(
    settings: options.GallerySettings,
    face_ids: tuple[int, ...],
    cluster: int | None,
    file: Path | None,
    box: str | None,
    page: int | None,
    time: float | None,
    name: str | None,
    reject: str | None,
    ignore: bool,
    clear: bool,
    without: tuple[int, ...],
) -> None:
    """Record a decision about faces, which outranks their scores until it is cleared.

    `facespan find` lists each FACE_ID. Naming also enrolls the faces that pass the checks.
    """
    from facespan.collection.labeling import is_other_person

    if bool(face_ids) + (cluster is not None) + (file is not None) != 1:
        raise UsageError("expected FACE_ID... or --cluster ID, or --file PATH with --box")
    if file and (box is None or name is None):
        raise UsageError("--file requires --box and --name")
    if not file and (box, page, time) != (None, None, None):
        raise UsageError("--box, --page and --time require --file")
    if (name is not None) + (reject is not None) + ignore + clear != 1:
        raise UsageError("expected exactly one of --name, --not, --ignore and --clear")
    if without and cluster is None:
        raise UsageError("--without requires --cluster")
    with settings.open_gallery() as gallery:
        if file and box is not None and name is not None:
            change = gallery.add_face(file, _parse_box(box), name, page=page, time=time)
            face_ids = (change.current[0].face_id,)
        elif cluster is not None:
            change = gallery.label_cluster(
                cluster, name, reject=reject, ignore=ignore, clear=clear, without=without
            )
        elif name is not None:
            change = gallery.label_face(face_ids, name)
        elif reject is not None:
            change = gallery.reject_face(face_ids, reject)
        else:
            change = (gallery.ignore_face if ignore else gallery.clear_labels)(face_ids)
    faces = format_count(len({each.face_id for each in change.previous} - {*without}), "face")
    if name is not None:
        enrollment = change.enrollments[0]
        added = format_count(len(enrollment.taken), "sample")
        print_message(f"Labeled {faces} as {enrollment.name}, and enrolled {added}.")
        if file:
            print_message(f"Its FACE_ID is {face_ids[0]}.")
        print_message(*(f"Not enrolled: {each.file}: {each.reason}" for each in enrollment.refused))
        if is_other_person(enrollment):
            selection = " ".join(map(str, face_ids)) or f"--cluster {cluster}"
            print_message(
                f"This may not be {enrollment.name}. To remove the labels:"
                f" facespan label {selection} --clear"
            )
    elif reject is not None:
        print_message(f"Labeled {faces} as not {reject}.")
    else:
        print_message(f"Ignored {faces}." if ignore else f"Cleared the labels of {faces}.")
        if clear and (names := sorted({name for each in change.current for name in each.rejected})):
            print_message(
                f"Restored faces stay labeled as not {', '.join(names)}. To remove that too,"
                " repeat the command."
            )
    print_message(*(f"Removed {each}, who had no other face." for each in change.removed_people))


def _parse_box(text: str) -> list[float]:
    with suppress(ValueError):
        if len(values := [*map(float, text.strip("[]() ").split(","))]) == 4:
            return values
    raise UsageError(f"--box must be four numbers, as X,Y,W,H, got {text!r:.50}")
