"""The person whom a name in XMP means, also after a rename or a removal."""

from typing import NamedTuple

from facespan.errors import UsageError
from facespan.storage.gallery_store import GalleryStore


class TaggedPerson(NamedTuple):
    """A person by their current name. `id` is None for one who is not in the gallery.

    No tag creates a name that `is_suppressed`: it `is_erased`, or was a tag on an erased face.
    """

    name: str
    id: int | None = None
    is_erased: bool = False
    is_suppressed: bool = False
    is_ambiguous: bool = False


def find_tagged_person(store: GalleryStore, name: str) -> TaggedPerson:
    """Resolve a normalized name. An enrolled person outranks a former name."""
    try:
        person_id = store.find_person_id(name)
    except UsageError:  # format 1 could store names that differ only by case
        return TaggedPerson(name, is_ambiguous=True)
    if person_id is None:
        former = store.xmp.find_former_names([name])
        if (person_id := former.get(name)) is None:
            is_erased = name in former
            return TaggedPerson(
                name, None, is_erased, is_erased or store.xmp.is_on_erased_face(name)
            )
    return TaggedPerson(store.get_names([person_id]).get(person_id, name), person_id)
