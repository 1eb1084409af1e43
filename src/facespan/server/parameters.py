"""Path parameters, query parameters and request bodies.

Class names are OpenAPI schema names and field names are request keys, so both are public API.
"""

from typing import Annotated

from fastapi import Path, Query, UploadFile
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictInt

from facespan.matching.matcher import MAX_TOP_K
from facespan.person_names import MAX_NAME_LENGTH, normalize_name

_CONTROL = r"\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f"
_BLANK = r"\x09-\x0d\x1c-\x20\x85\xa0\u1680\u2000-\u200b\u2028\u2029\u202f\u205f\u3000\ufeff"
# Documents what `normalize_name` accepts; validation does not use it.
_NAME_PATTERN = f"^[{_BLANK}]*[^{_CONTROL}{_BLANK}][^{_CONTROL}]*$"
_ID_UPPER_BOUND = 2**53  # JavaScript numbers are exact below it

PersonName = Annotated[
    str,
    Field(
        json_schema_extra={"minLength": 1, "maxLength": MAX_NAME_LENGTH, "pattern": _NAME_PATTERN}
    ),
    AfterValidator(normalize_name),
]
PersonId = Annotated[int, Path(alias="person", ge=1, lt=_ID_UPPER_BOUND)]
SampleId = Annotated[int, Path(alias="sample", ge=1, lt=_ID_UPPER_BOUND)]
ClusterId = Annotated[int, Path(alias="cluster", ge=1, lt=_ID_UPPER_BOUND)]
FaceId = Annotated[int, Path(alias="face", ge=1, lt=_ID_UPPER_BOUND)]
FileId = Annotated[int, Path(alias="file", ge=1, lt=_ID_UPPER_BOUND)]
BodyId = Annotated[StrictInt, Field(ge=1, lt=_ID_UPPER_BOUND)]
PersonIds = Annotated[
    list[Annotated[int, Field(ge=1, lt=_ID_UPPER_BOUND)]],
    Query(alias="person", default_factory=list, description="The id of a person. Repeatable."),
]
Limit = Annotated[int, Query(ge=1, le=1000, description="The maximum number of results.")]
Unknown = Annotated[bool, Query(description="Only faces without a name.")]
Ignored = Annotated[bool, Query(description="Search the ignored faces instead.")]
IncludeUploads = Annotated[bool, Query(description="Also search temporary uploads.")]
JobId = Annotated[str, Path(alias="id")]
Cropped = Annotated[bool, Query(description="Each image is already a face crop.")]
StrangerRate = Annotated[
    float, Query(gt=0, lt=1, description="The target false positive identification rate.")
]
TopK = Annotated[
    int, Query(ge=0, le=MAX_TOP_K, description="List this many `candidates` for each face.")
]
Force = Annotated[
    bool, Query(description="Also enroll small, blurred, duplicate and inconsistent faces.")
]
Revision = Annotated[
    int | None, Field(strict=True, description="Label only the faces that were listed with it.")
]
Files = Annotated[list[UploadFile], Field(min_length=1, description="Images or videos.")]


class RequestBody(BaseModel):
    """The base class of request bodies."""

    # A query parameter sent in the body must not silently select its default.
    model_config = ConfigDict(extra="forbid")


class Upload(RequestBody):
    """One file."""

    file: Annotated[Files, Field(max_length=1, description="One image or video.")]


class Uploads(RequestBody):
    """One or more files."""

    file: Files


class NamedUploads(Uploads):
    """Files of one person, and that person's name."""

    name: PersonName


class Pair(RequestBody):
    """The two sides of a verification: `a`, and either `b` or `person`."""

    a: Files
    b: Annotated[list[UploadFile], Field(description="Images or videos.")] = []
    person: Annotated[PersonName | None, Field(description="An enrolled person's name.")] = None


class Naming(RequestBody):
    """A person's name."""

    name: PersonName


class Renaming(Naming):
    """A person's new name."""

    merge: Annotated[StrictBool, Field(description="If the name exists, merge the two.")] = False


class ClusterNaming(Naming):
    """The name under which to enroll a cluster."""

    without: Annotated[list[StrictInt], Field(description="The ids of faces to exclude.")] = []
    revision: Revision = None
